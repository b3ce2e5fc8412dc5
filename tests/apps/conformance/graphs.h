/* SPDX-License-Identifier: MIT */
/* Helpers for the cases about graphs and shared memory: graphs.c */
#ifndef VGPU_TESTS_GRAPHS_H
#define VGPU_TESTS_GRAPHS_H

#include "conformance.h"
#include "graph_kernels.h"

/* Of graph_kernels.cu. */
extern const char image_graph_kernels[];
CUmodule graph_module(void);
CUfunction graph_kernel(const char *name);

CUgraph new_graph(void);
CUgraphExec instantiate(CUgraph graph);
/* These launch in gpu.side, and wait. */
void run_executable(CUgraphExec executable);
void run_graph(CUgraph graph);
/* What a run makes of a word that was 1. */
uint32_t outcome_of(CUgraphExec executable, CUdeviceptr word);
void write_word(CUdeviceptr word, uint32_t value);

size_t node_count(CUgraph graph);
size_t edge_count(CUgraph graph);
CUgraphNode root_of(CUgraph graph);
CUgraphNodeType type_of(CUgraphNode node);

/* The parameters of a node. They last. */
CUDA_KERNEL_NODE_PARAMS_v2 *mix_node(CUdeviceptr word, uint32_t value);
CUDA_MEMCPY3D *copy_node(CUdeviceptr to, CUdeviceptr from, size_t size);
CUDA_MEMSET_NODE_PARAMS *memset_node(CUdeviceptr word, uint32_t value);

/* @after may be NULL. */
CUgraphNode add_mix(CUgraph graph, CUgraphNode after, CUdeviceptr word, uint32_t value);
CUgraph graph_of_mix(CUdeviceptr word, uint32_t value);

/* A new non-blocking stream, which is capturing in the global mode. */
CUstream begin_capture(void);
CUgraph end_capture(CUstream stream);
CUstreamCaptureStatus capture_status(CUstream stream);

/* A host function that does what mix() does. */
void CUDA_CB mix_box(void *box);
struct boxed_word *new_box(uint32_t *word, uint32_t value);

uint32_t *new_managed(size_t size);

#endif
