// Both compilers read these, as in DeepEP. nvcc finds more of the toolkit by itself than the host's does.
#pragma once

// torch's build sets these, and NVSHMEM's reductions need the operators that they take away.
#undef __CUDA_NO_BFLOAT16_CONVERSIONS__
#undef __CUDA_NO_HALF_CONVERSIONS__
#undef __CUDA_NO_HALF_OPERATORS__
#undef __CUDA_NO_HALF2_OPERATORS__

#include <cuda_runtime.h>
#include <device_host_transport/nvshmem_common_ibgda.h>
#include <infiniband/mlx5dv.h>
#include <nvshmem.h>
#include <nvshmemx.h>

// Sets each `values[i]` to its square times the number of processes, by way of `symmetric`.
cudaError_t launch_squares(int *values, int *symmetric, int count, cudaStream_t stream);
