// SPDX-License-Identifier: GPL-2.0
/* Attached GPUs: their nodes, their lifetimes and their keys. */
#include <crypto/hash.h>
#include <linux/module.h>
#include <net/net_namespace.h>

#include "conn.h"

DEFINE_XARRAY_ALLOC(vgpu_devices);

static dev_t vgpu_first_devt;

static struct class vgpu_class = {
	.name = "vgpu",
};

static char *vgpu_device_devnode(DEVNODE_CONST struct device *dev, umode_t *mode, kuid_t *uid,
				 kgid_t *gid)
{
	const struct vgpu_device *device = container_of(dev, struct vgpu_device, dev);

	if (mode)
		*mode = device->attachment.mode;
	if (gid)
		*gid = device->attachment.gid;
	return NULL;
}

static void vgpu_device_release(struct device *dev)
{
	struct vgpu_device *device = container_of(dev, struct vgpu_device, dev);

	crypto_free_shash(device->hmac);
	put_net(device->attachment.net);
	mutex_destroy(&device->lock);
	kfree(device);
}

static const struct device_type vgpu_device_type = {
	.devnode = vgpu_device_devnode,
	.release = vgpu_device_release,
};

static bool vgpu_is_attached(const struct vgpu_attachment *wanted)
{
	struct vgpu_device *device;
	unsigned long index;

	xa_for_each(&vgpu_devices, index, device) {
		const struct vgpu_attachment *other = &device->attachment;

		if (!memcmp(other->identity, wanted->identity, VGPU_IDENTITY_SIZE) &&
		    !memcmp(other->uuid, wanted->uuid, VGPU_UUID_SIZE))
			return true;
	}
	return false;
}

static struct vgpu_device *vgpu_device_alloc(const struct vgpu_attachment *attachment)
{
	struct vgpu_device *device = kzalloc(sizeof(*device), GFP_KERNEL);

	if (!device)
		return NULL;
	device->attachment = *attachment;
	get_net(attachment->net);
	mutex_init(&device->lock);
	INIT_LIST_HEAD(&device->conns);
	cdev_init(&device->cdev, &vgpu_file_operations);
	device->cdev.owner = THIS_MODULE;
	device_initialize(&device->dev);
	device->dev.class = &vgpu_class;
	device->dev.type = &vgpu_device_type;
	return device;
}

static int vgpu_device_set_key(struct vgpu_device *device, const u8 *key)
{
	struct crypto_shash *hmac = crypto_alloc_shash("hmac(sha256)", 0, 0);

	if (IS_ERR(hmac))
		return PTR_ERR(hmac);
	device->hmac = hmac;
	return crypto_shash_setkey(hmac, key, VGPU_KEY_SIZE);
}

struct vgpu_device *vgpu_device_attach(const struct vgpu_attachment *attachment, const u8 *key,
				       u32 least_index)
{
	struct vgpu_device *device;
	int err;

	if (vgpu_is_attached(attachment))
		return ERR_PTR(-EEXIST);
	device = vgpu_device_alloc(attachment);
	if (!device)
		return ERR_PTR(-ENOMEM);
	err = vgpu_device_set_key(device, key);
	if (err)
		goto put;
	err = xa_alloc(&vgpu_devices, &device->index, device,
		       XA_LIMIT(least_index, VGPU_MAX_DEVICES - 1), GFP_KERNEL);
	if (err)
		goto put;
	device->dev.devt = vgpu_first_devt + device->index;
	err = dev_set_name(&device->dev, "vgpu%u", device->index);
	if (err)
		goto erase;
	err = cdev_device_add(&device->cdev, &device->dev);
	if (err)
		goto erase;
	return device;

erase:
	xa_erase(&vgpu_devices, device->index);
put:
	put_device(&device->dev);
	return ERR_PTR(err == -EBUSY ? -ENOSPC : err);
}

void vgpu_device_detach(struct vgpu_device *device)
{
	struct vgpu_conn *conn;

	cdev_device_del(&device->cdev, &device->dev);
	xa_erase(&vgpu_devices, device->index);

	mutex_lock(&device->lock);
	WRITE_ONCE(device->detached, true);
	list_for_each_entry(conn, &device->conns, node)
		vgpu_conn_fail(conn, -ENODEV);
	mutex_unlock(&device->lock);

	put_device(&device->dev);
}

int vgpu_device_prove(struct vgpu_device *device, struct vgpu_ioc_prove *request)
{
	const struct vgpu_attachment *attachment = &device->attachment;
	struct vgpu_proof_message message = {
		.label = VGPU_PROOF_LABEL,
		.version = cpu_to_le32(request->version),
		.link = cpu_to_le32(request->link),
	};

	/* A user may ask for more secrecy than the administrator chose, never for less. */
	if (request->link != attachment->link && request->link != VGPU_LINK_TLS)
		return -EPERM;
	memcpy(message.nonce, request->nonce, sizeof(message.nonce));
	memcpy(message.identity, attachment->identity, sizeof(message.identity));
	memcpy(message.uuid, attachment->uuid, sizeof(message.uuid));
	return crypto_shash_tfm_digest(device->hmac, (const u8 *)&message, sizeof(message),
				       request->proof);
}

int __init vgpu_devices_init(void)
{
	int err = alloc_chrdev_region(&vgpu_first_devt, 0, VGPU_MAX_DEVICES, "vgpu");

	if (err)
		return err;
	err = class_register(&vgpu_class);
	if (err)
		unregister_chrdev_region(vgpu_first_devt, VGPU_MAX_DEVICES);
	return err;
}

void vgpu_devices_exit(void)
{
	struct vgpu_device *device;
	unsigned long index;

	xa_for_each(&vgpu_devices, index, device)
		vgpu_device_detach(device);
	class_unregister(&vgpu_class);
	unregister_chrdev_region(vgpu_first_devt, VGPU_MAX_DEVICES);
}
