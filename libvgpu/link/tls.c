// SPDX-License-Identifier: MIT
/*
 * An SSL object serves one thread at a time, and a link serves a sender and a receiver at once.
 * So OpenSSL never sees the socket: it works on a pair of buffers, under a lock, and each thread
 * moves its own buffer to or from the socket with the lock released.
 */
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "base/util.h"
#include "link/socket.h"
#include "link/stream.h"

#define RECORD_SIZE ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)
#define BUFFER_SIZE (160 * KIB)
/* Room for a record with its overhead, and for a key update. */
#define RECORD_ROOM (RECORD_SIZE + KIB)
/* Far below the limit for AES-GCM (RFC 8446, 5.5), which OpenSSL leaves to its caller. */
#define RECORDS_PER_KEY 65536

#define PSK_IDENTITY "vgpu"
#define CIPHER_SUITE "TLS_AES_128_GCM_SHA256"
#define CIPHER_SUITE_ID "\x13\x01"

struct tls_link {
	struct vgpu_link link;
	int fd;
	atomic_bool shut;
	uint64_t deadline;  /* set during the set-up only */
	const uint8_t *psk; /* set during the handshake only */

	pthread_mutex_t lock; /* for @ssl and @wire */
	SSL *ssl;
	BIO *wire; /* the socket's side of the buffers */

	struct spin spin; /* the receiver's */

	/* The sender's. */
	unsigned int records;
	char gathered[RECORD_SIZE];
};

static struct tls_link *to_tls(struct vgpu_link *link)
{
	return container_of(link, struct tls_link, link);
}

/* Empties the outgoing buffer into the socket. */
static int flush(struct tls_link *tls)
{
	char *bytes;
	int length;
	int result = 0;

	pthread_mutex_lock(&tls->lock);
	while (!result && (length = BIO_nread0(tls->wire, &bytes)) > 0) {
		pthread_mutex_unlock(&tls->lock);
		result = vgpu_socket_send(tls->fd, &(struct iovec){ bytes, length }, 1,
					  tls->deadline);
		pthread_mutex_lock(&tls->lock);
		BIO_nread(tls->wire, &bytes, length);
	}
	pthread_mutex_unlock(&tls->lock);
	return result;
}

/* Waits for bytes from the socket, and adds them to the incoming buffer. */
static int fill(struct tls_link *tls)
{
	size_t wanted;
	ssize_t length;
	char *room;

	pthread_mutex_lock(&tls->lock);
	wanted = BIO_ctrl_get_read_request(tls->wire);
	length = BIO_nwrite0(tls->wire, &room);
	pthread_mutex_unlock(&tls->lock);
	if (length <= 0)
		return -EPROTO;

	if (tls->deadline == VGPU_NO_DEADLINE)
		length = vgpu_socket_receive_soon(tls->fd, &(struct iovec){ room, length }, 1,
						  &tls->spin);
	else /* what follows the set-up may not be TLS */
		length = vgpu_socket_receive_some(
			tls->fd, &(struct iovec){ room, MIN((size_t)length, wanted) }, 1,
			tls->deadline);
	if (length < 0)
		return (int)length;

	pthread_mutex_lock(&tls->lock);
	BIO_nwrite(tls->wire, &room, (int)length);
	pthread_mutex_unlock(&tls->lock);
	return 0;
}

static int write_record(struct tls_link *tls, const void *bytes, size_t length)
{
	bool written, full;

	pthread_mutex_lock(&tls->lock);
	if (++tls->records % RECORDS_PER_KEY == 0)
		SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
	written = SSL_write(tls->ssl, bytes, (int)length) == (int)length;
	full = BIO_ctrl_pending(tls->wire) > BUFFER_SIZE - RECORD_ROOM;
	pthread_mutex_unlock(&tls->lock);

	if (!written)
		return -EPROTO;
	return full ? flush(tls) : 0;
}

static int tls_send(struct vgpu_link *link, const struct iovec *parts, int count)
{
	struct tls_link *tls = to_tls(link);
	size_t gathered = 0;
	int result = 0;

	for (int i = 0; i < count; i++) {
		const char *bytes = parts[i].iov_base;
		size_t step;

		for (size_t left = parts[i].iov_len; left && !result; left -= step, bytes += step) {
			step = MIN(left, RECORD_SIZE - gathered);
			if (step == RECORD_SIZE) {
				result = write_record(tls, bytes, step);
				continue;
			}
			/* Short parts share a record. */
			memcpy(tls->gathered + gathered, bytes, step);
			gathered = (gathered + step) % RECORD_SIZE;
			if (!gathered)
				result = write_record(tls, tls->gathered, RECORD_SIZE);
		}
	}
	if (!result && gathered)
		result = write_record(tls, tls->gathered, gathered);
	return result ? result : flush(tls);
}

static int tls_receive(struct vgpu_link *link, void *buffer, size_t length)
{
	struct tls_link *tls = to_tls(link);
	int result = tls->shut ? -ESHUTDOWN : 0;

	for (size_t done = 0; done < length && !result;) {
		size_t received = 0;
		bool starved, failed;

		pthread_mutex_lock(&tls->lock);
		failed = !SSL_read_ex(tls->ssl, (char *)buffer + done, length - done, &received);
		starved = failed && SSL_get_error(tls->ssl, 0) == SSL_ERROR_WANT_READ;
		pthread_mutex_unlock(&tls->lock);

		if (failed)
			result = starved ? fill(tls) : -EPROTO;
		else
			done += received;
	}
	/* An error left in this thread's queue would be taken for that of its next link. */
	if (result)
		ERR_clear_error();
	return result;
}

static bool tls_has_bytes(struct vgpu_link *link)
{
	struct tls_link *tls = to_tls(link);
	bool buffered;

	pthread_mutex_lock(&tls->lock);
	buffered = SSL_has_pending(tls->ssl) || BIO_ctrl_wpending(tls->wire);
	pthread_mutex_unlock(&tls->lock);
	return buffered || vgpu_socket_has_news(tls->fd);
}

static void tls_shutdown(struct vgpu_link *link)
{
	to_tls(link)->shut = true;
	vgpu_socket_shutdown(to_tls(link)->fd);
}

static void tls_abandon(struct vgpu_link *link)
{
	vgpu_descriptor_close(to_tls(link)->fd);
	to_tls(link)->fd = -1;
}

int vgpu_tls_drop(struct vgpu_link *link)
{
	struct tls_link *tls = to_tls(link);
	int fd = tls->fd;

	SSL_free(tls->ssl);
	BIO_free(tls->wire);
	free(tls);
	return fd;
}

static void tls_destroy(struct vgpu_link *link)
{
	vgpu_descriptor_close(vgpu_tls_drop(link));
}

static const struct vgpu_link_ops tls_ops = {
	.send = tls_send,
	.receive = tls_receive,
	.has_bytes = tls_has_bytes,
	.shutdown = tls_shutdown,
	.abandon = tls_abandon,
	.destroy = tls_destroy,
};

static int find_psk(SSL *ssl, const unsigned char *identity, size_t length, SSL_SESSION **found)
{
	const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, (const unsigned char *)CIPHER_SUITE_ID);
	struct tls_link *tls = SSL_get_app_data(ssl);
	SSL_SESSION *session = SSL_SESSION_new();

	if (!session || !cipher || !tls->psk ||
	    !SSL_SESSION_set1_master_key(session, tls->psk, VGPU_PSK_SIZE) ||
	    !SSL_SESSION_set_cipher(session, cipher) ||
	    !SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION)) {
		SSL_SESSION_free(session);
		return 0;
	}
	*found = session;
	return 1;
}

static int use_psk(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *length,
		   SSL_SESSION **session)
{
	*identity = (const unsigned char *)PSK_IDENTITY;
	*length = strlen(PSK_IDENTITY);
	return find_psk(ssl, *identity, *length, session);
}

static SSL *ssl_create(bool server)
{
	SSL_CTX *context = SSL_CTX_new(server ? TLS_server_method() : TLS_client_method());
	SSL *ssl = NULL;

	if (context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
	    SSL_CTX_set_ciphersuites(context, CIPHER_SUITE) && SSL_CTX_set_num_tickets(context, 0))
		ssl = SSL_new(context);
	SSL_CTX_free(context);
	if (!ssl)
		return NULL;

	if (server) {
		SSL_set_psk_find_session_callback(ssl, find_psk);
		SSL_set_accept_state(ssl);
	} else {
		/* No authority is trusted, so a certificate cannot stand in for the key. */
		SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
		SSL_set_psk_use_session_callback(ssl, use_psk);
		SSL_set_connect_state(ssl);
	}
	return ssl;
}

static int shake_hands(struct tls_link *tls, bool server)
{
	BIO *inner;

	tls->ssl = ssl_create(server);
	if (!tls->ssl || !SSL_set_app_data(tls->ssl, tls) ||
	    !BIO_new_bio_pair(&inner, BUFFER_SIZE, &tls->wire, BUFFER_SIZE))
		return -ENOMEM;
	SSL_set_bio(tls->ssl, inner, inner);

	for (;;) {
		int status = SSL_get_error(tls->ssl, SSL_do_handshake(tls->ssl));
		int result = flush(tls);

		if (status == SSL_ERROR_NONE && SSL_session_reused(tls->ssl))
			return result;
		if (status != SSL_ERROR_WANT_READ)
			return -EPROTO;
		if (!result)
			result = fill(tls);
		if (result)
			return result;
	}
}

int vgpu_crypto_start(void)
{
	/* CUDA is called after main() returns, and the process's configuration is not ours. */
	uint64_t options = OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG;

	return OPENSSL_init_ssl(options, NULL) ? 0 : -1;
}

int vgpu_tls_create(int fd, bool server, const uint8_t psk[VGPU_PSK_SIZE], uint64_t deadline,
		    struct vgpu_link **link)
{
	struct tls_link *tls = calloc(1, sizeof(*tls));
	int result;

	if (!tls)
		return -ENOMEM;
	tls->link.ops = &tls_ops;
	tls->fd = fd;
	tls->deadline = deadline;
	pthread_mutex_init(&tls->lock, NULL);

	tls->psk = psk;
	result = shake_hands(tls, server);
	tls->psk = NULL;
	if (result) {
		ERR_clear_error();
		vgpu_tls_drop(&tls->link);
		return result;
	}
	*link = &tls->link;
	return 0;
}

void vgpu_tls_extend(struct vgpu_link *link, uint64_t deadline)
{
	to_tls(link)->deadline = deadline;
}

void vgpu_tls_keep(struct vgpu_link *link)
{
	to_tls(link)->deadline = VGPU_NO_DEADLINE;
}
