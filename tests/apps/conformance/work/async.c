// SPDX-License-Identifier: MIT
/* When an asynchronous copy reads or writes the host's memory. */
#include <stdatomic.h>

#include "tests/apps/conformance/conformance.h"

#define LARGEST (5 * MIB + 4)

/* vgpu carries each of these in a different way. */
static const size_t sizes[] = { 4, 48 * KIB, 300 * KIB, LARGEST };

static struct {
	CUstream stream, other;
	CUevent event;
	CUdeviceptr a, b;
	uint8_t *host, *expected, *result;
	size_t size;
	atomic_bool called;
} t;

/* Runs @check at each size, with fresh bytes in t.expected and t.a, and zeros elsewhere. */
static void for_each_size(void (*check)(void))
{
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		t.size = sizes[i];
		trying("%zu bytes", t.size);
		t.called = false;
		randomize(t.expected, t.size, t.size);
		memset(t.host, 0, t.size);
		OK(cuMemcpyHtoD(t.a, t.expected, t.size));
		OK(cuMemsetD8(t.b, 0, t.size));
		OK(cuCtxSynchronize());
		check();
		OK(cuCtxSynchronize());
	}
}

static void set_up(enum host_memory kind)
{
	open_device(0);
	t.stream = new_stream(CU_STREAM_NON_BLOCKING);
	t.other = new_stream(CU_STREAM_NON_BLOCKING);
	t.event = new_event(CU_EVENT_DISABLE_TIMING);
	t.a = device_alloc(LARGEST);
	t.b = device_alloc(LARGEST);
	t.host = host_alloc(kind, LARGEST);
	t.expected = host_alloc(PAGEABLE, LARGEST);
	t.result = host_alloc(PAGEABLE, LARGEST);
}

/* Defines a case whose body runs at each size. */
#define SIZED_CASE(rule, kind)                                                                     \
	static void rule(void);                                                                    \
	CASE(async, rule, 0)                                                                       \
	{                                                                                          \
		set_up(kind);                                                                      \
		for_each_size(rule);                                                               \
	}                                                                                          \
	static void rule(void)

static void upload(void)
{
	OK(cuMemcpyHtoDAsync(t.b, t.host, t.size, t.stream));
}

static void download_later(void)
{
	delay(t.stream);
	OK(cuMemcpyDtoHAsync(t.host, t.a, t.size, t.stream));
}

static void expect_uploaded(void)
{
	OK(cuStreamSynchronize(t.stream));
	OK(cuMemcpyDtoH(t.result, t.b, t.size));
	EXPECT_BYTES(t.result, t.expected, t.size);
}

static void expect_downloaded(void)
{
	/* The end arrives last, and could arrive while the rest is being compared. */
	EXPECT_BYTES(t.host + t.size - 4, t.expected + t.size - 4, 4);
	EXPECT_BYTES(t.host, t.expected, t.size);
}

static void CUDA_CB write_host(void *unused)
{
	memcpy(t.host, t.expected, t.size);
}

static void CUDA_CB check_host(void *unused)
{
	expect_downloaded();
	t.called = true;
}

SIZED_CASE(pageable_upload_has_taken_its_bytes, PAGEABLE)
{
	write_host(NULL);
	delay(t.stream);
	upload();
	memset(t.host, 0xff, t.size);
	expect_uploaded();
}

SIZED_CASE(pageable_download_is_complete_on_return, PAGEABLE)
{
	delay(t.stream);
	OK(cuMemcpyDtoDAsync(t.b, t.a, t.size, t.stream));
	OK(cuMemcpyDtoHAsync(t.host, t.b, t.size, t.stream));
	expect_downloaded();
}

SIZED_CASE(pinned_upload_sees_an_earlier_download, PINNED)
{
	download_later();
	upload();
	expect_uploaded();
}

SIZED_CASE(pinned_upload_sees_another_streams_download, PINNED)
{
	delay(t.other);
	OK(cuMemcpyDtoHAsync(t.host, t.a, t.size, t.other));
	OK(cuEventRecord(t.event, t.other));
	OK(cuStreamWaitEvent(t.stream, t.event, 0));
	upload();
	expect_uploaded();
}

SIZED_CASE(pinned_upload_sees_an_earlier_callback, PINNED)
{
	delay(t.stream);
	OK(cuLaunchHostFunc(t.stream, write_host, NULL));
	upload();
	expect_uploaded();
}

SIZED_CASE(pinned_upload_sees_writes_while_the_stream_is_held, PINNED)
{
	CUdeviceptr held = hold(t.stream);

	upload();
	usleep(DELAY_MS * 1000);
	write_host(NULL);
	release(held);
	expect_uploaded();
}

SIZED_CASE(pinned_upload_precedes_a_later_download, PINNED)
{
	write_host(NULL);
	OK(cuMemsetD8Async(t.a, 0xff, t.size, t.stream));
	delay(t.stream);
	upload();
	OK(cuMemcpyDtoHAsync(t.host, t.a, t.size, t.stream));
	expect_uploaded();
}

SIZED_CASE(pinned_download_waits_for_its_stream, PINNED)
{
	CUdeviceptr held = hold(t.stream);

	OK(cuMemcpyDtoHAsync(t.host, t.a, t.size, t.stream));
	usleep(DELAY_MS * 1000);
	memset(t.result, 0, t.size);
	EXPECT_BYTES(t.host, t.result, t.size);
	release(held);
	OK(cuStreamSynchronize(t.stream));
	expect_downloaded();
}

SIZED_CASE(pinned_download_shows_at_context_sync, PINNED)
{
	download_later();
	OK(cuCtxSynchronize());
	expect_downloaded();
}

SIZED_CASE(pinned_download_shows_at_event_sync, PINNED)
{
	download_later();
	OK(cuEventRecord(t.event, t.stream));
	OK(cuEventSynchronize(t.event));
	expect_downloaded();
}

SIZED_CASE(pinned_download_shows_at_stream_query, PINNED)
{
	download_later();
	EVENTUALLY(cuStreamQuery(t.stream) == CUDA_SUCCESS);
	expect_downloaded();
}

SIZED_CASE(pinned_download_shows_at_event_query, PINNED)
{
	download_later();
	OK(cuEventRecord(t.event, t.stream));
	EVENTUALLY(cuEventQuery(t.event) == CUDA_SUCCESS);
	expect_downloaded();
}

SIZED_CASE(pinned_download_shows_in_a_callback, PINNED)
{
	download_later();
	OK(cuLaunchHostFunc(t.stream, check_host, NULL));
	EVENTUALLY(t.called);
}

SIZED_CASE(pinned_download_shows_through_a_later_stream, PINNED)
{
	CUevent later = new_event(CU_EVENT_DISABLE_TIMING);

	download_later();
	OK(cuEventRecord(t.event, t.stream));
	OK(cuStreamWaitEvent(t.other, t.event, 0));
	OK(cuEventRecord(later, t.other));
	OK(cuEventSynchronize(later));
	expect_downloaded();
}

SIZED_CASE(pinned_download_is_delivered_once, PINNED)
{
	download_later();
	OK(cuEventRecord(t.event, t.stream));
	OK(cuEventSynchronize(t.event));
	expect_downloaded();

	randomize(t.expected, t.size, 0);
	write_host(NULL);
	OK(cuEventSynchronize(t.event));
	OK(cuStreamQuery(t.stream));
	OK(cuStreamSynchronize(t.stream));
	OK(cuCtxSynchronize());
	expect_downloaded();
}

CASE(async, registered_memory_is_pinned, 0)
{
	set_up(PAGEABLE);
	OK(cuMemHostRegister(t.host, LARGEST, 0));
	for_each_size(pinned_upload_sees_writes_while_the_stream_is_held);
	for_each_size(pinned_download_waits_for_its_stream);
	OK(cuMemHostUnregister(t.host));
	for_each_size(pageable_download_is_complete_on_return);
}
