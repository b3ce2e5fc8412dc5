/* SPDX-License-Identifier: GPL-2.0 */
/* What older kernels lack. Kbuild puts this before each file, and defines the VGPU_HAVE_ names. */
#ifndef VGPU_COMPAT_H
#define VGPU_COMPAT_H

#include <linux/lockdep.h>
#include <linux/mm.h>
#include <linux/scatterlist.h>
#include <net/genetlink.h>
#include <rdma/ib_verbs.h>

#ifdef VGPU_HAVE_CRYPTO_UTILS
#include <crypto/utils.h>
#else
#include <crypto/algapi.h>
#endif

#ifdef VGPU_HAVE_CONST_DEVNODE
#define DEVNODE_CONST const
#else
#define DEVNODE_CONST
#endif

#ifndef VGPU_HAVE_VM_FLAGS_SET
static inline void vm_flags_set(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags |= flags;
}

static inline void vm_flags_clear(struct vm_area_struct *vma, vm_flags_t flags)
{
	vma->vm_flags &= ~flags;
}
#endif

#ifndef GENL_REQ_ATTR_CHECK
static inline bool vgpu_genl_lacks(struct genl_info *info, int type)
{
	if (info->attrs[type])
		return false;
	GENL_SET_ERR_MSG(info, "a required attribute is missing");
	return true;
}

#define GENL_REQ_ATTR_CHECK vgpu_genl_lacks
#endif

#ifndef lockdep_assert_not_held
#define lockdep_assert_not_held(lock) ((void)(lock))
#endif

#ifndef VGPU_HAVE_NLA_STRSCPY
#define nla_strscpy nla_strlcpy
#endif

#ifndef VGPU_HAVE_SG_SEGMENT
static inline int sg_alloc_table_from_pages_segment(struct sg_table *table, struct page **pages,
						    unsigned int count, unsigned int offset,
						    unsigned long size, unsigned int max_segment,
						    gfp_t gfp)
{
	struct scatterlist *last;

	memset(table, 0, sizeof(*table));
	last = __sg_alloc_table_from_pages(table, pages, count, offset, size, max_segment, NULL, 0,
					   gfp);
	if (IS_ERR(last))
		sg_free_table(table);
	return PTR_ERR_OR_ZERO(last);
}
#endif

#ifndef VGPU_HAVE_IB_DMA_SGTABLE
static inline int ib_dma_map_sgtable_attrs(struct ib_device *adapter, struct sg_table *table,
					   enum dma_data_direction direction, unsigned long attrs)
{
	int mapped = ib_dma_map_sg_attrs(adapter, table->sgl, table->orig_nents, direction, attrs);

	if (mapped <= 0)
		return -EIO;
	table->nents = mapped;
	return 0;
}

static inline void ib_dma_unmap_sgtable_attrs(struct ib_device *adapter, struct sg_table *table,
					      enum dma_data_direction direction,
					      unsigned long attrs)
{
	ib_dma_unmap_sg_attrs(adapter, table->sgl, table->orig_nents, direction, attrs);
}
#endif

#endif
