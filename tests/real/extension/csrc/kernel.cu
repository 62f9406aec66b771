#include "nvshmem_headers.h"

// Nothing reads it: writing it makes the device link resolve NVSHMEM's IBGDA state.
__device__ unsigned queue_pairs;

// NVSHMEM's answers are right only if its host library has filled in the state that was linked in here.
__global__ void squares(int *values, int *symmetric, int count)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i == 0)
		queue_pairs = nvshmemi_ibgda_device_state_d.num_rc_per_pe;
	if (i < count) {
		*static_cast<int *>(nvshmem_ptr(symmetric + i, nvshmem_my_pe())) = values[i] * values[i];
		values[i] = symmetric[i] * nvshmem_n_pes();
	}
}

cudaError_t launch_squares(int *values, int *symmetric, int count, cudaStream_t stream)
{
	squares<<<(count + 255) / 256, 256, 0, stream>>>(values, symmetric, count);
	cudaError_t error = cudaGetLastError();
	return error ? error : cudaStreamSynchronize(stream);
}
