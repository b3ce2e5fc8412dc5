// SPDX-License-Identifier: MIT
#include <sched.h>
#include <unistd.h>

#include "null.h"

#define YIELDS 32
#define NAP_US 20

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned int flags, int priority)
{
	return answer(stream, new_handle());
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
	return answer(stream, new_handle());
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
	return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags)
{
	return CUDA_SUCCESS;
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
				 unsigned int flags)
{
	*(_Atomic uint32_t *)address = value;
	return CUDA_SUCCESS;
}

/* There is no queue to wait in, so the caller does. It naps, as a GPU's wait takes no core. */
CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value,
				unsigned int flags)
{
	volatile _Atomic uint32_t *word = (void *)address;

	for (int tries = 0; (int32_t)(atomic_load(word) - value) < 0; tries++) {
		if (tries < YIELDS)
			sched_yield();
		else
			usleep(NAP_US);
	}
	return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
	return answer(event, new_handle());
}

CUresult cuEventDestroy_v2(CUevent event)
{
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	return CUDA_SUCCESS;
}

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
	return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	return CUDA_SUCCESS;
}
