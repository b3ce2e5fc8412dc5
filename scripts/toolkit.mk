# SPDX-License-Identifier: MIT
# Sets CUDA_HOME to the first CUDA 13 toolkit in CUDA_SEARCH, or else to where scripts/setup
# unpacks NVIDIA's wheels. A CUDA_HOME on the command line overrides both.

DEPS ?= .deps
CUDA_WHEELS := $(abspath $(DEPS)/cuda)
CUDA_SEARCH ?= $(CUDA_HOME) $(CUDA_PATH) \
	$(patsubst %/bin/nvcc,%,$(realpath $(shell command -v nvcc))) $(wildcard /usr/local/cuda*)

# $(call cuda_13,FOLDER) is FOLDER if that holds such a toolkit, and empty if not.
cuda_13 = $(if $(wildcard $(1)/bin/nvcc),$(shell \
	grep -qs 'define CUDA_VERSION 13' $(1)/include/cuda.h && echo $(1)))

CUDA_HOME := $(firstword $(foreach folder,$(CUDA_SEARCH),$(call cuda_13,$(folder))) $(CUDA_WHEELS))
NVCC = $(CUDA_HOME)/bin/nvcc
# nvcc marks PTX with its own version, which no older driver compiles. This gives the file $(1)
# that of CUDA 12.4, and fails if it does use something newer.
mark_as_oldest_ptx = sed -i 's/^\.version .*/.version 8.4/' $(1) && \
	$(NVCC) -cubin -arch=sm_75 -o /dev/null $(1)
