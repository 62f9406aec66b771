// Inputs for cuBLAS and NCCL, and independent checks of what they compute.
#include "common.cuh"

typedef unsigned short bf16;

__device__ __forceinline__ float widen(bf16 value) { return __uint_as_float((u32)value << 16); }

// Uniform in (-1, 1). Zeros or small integers draw less power, and so overstate a GPU's speed.
extern "C" __global__ void fill_matrix(bf16 *matrix, u64 elements, u64 seed) {
    u64 element = thread_index();
    if (element >= elements) return;
    float value = (int)pattern(element, seed, 0).y * (1.0f / 2147483648.0f);
    matrix[element] = __float_as_uint(value) >> 16;
}

// The same values, cut to E4M3: a sign, four bits of exponent with a bias of 7, and three of mantissa.
extern "C" __global__ void fill_fp8_matrix(unsigned char *matrix, u64 elements, u64 seed) {
    u64 element = thread_index();
    if (element >= elements) return;
    float value = (int)pattern(element, seed, 0).y * (1.0f / 2147483648.0f);
    u32 bits = __float_as_uint(value);
    int exponent = (int)(bits >> 23 & 255) - 127 + 7;
    u32 magnitude = exponent > 0 ? exponent << 3 | bits >> 20 & 7 : (u32)(fabsf(value) * 512);
    matrix[element] = bits >> 24 & 128 | magnitude;
}

// Each word is mixed one to one with its place, and a sum is the same in any order.
extern "C" __global__ void digest(const u64 *words, u64 count, Faults *sum) {
    u64 word = thread_index();
    if (word >= count) return;
    uint4 mixed = pattern(word * 0xd1342543de82ef95ull, words[word], 0);
    atomicAdd(&sum->count, (u64)mixed.y << 32 | mixed.x);
}

constexpr int SIDE = 16, PER_THREAD = 4, TILE = SIDE * PER_THREAD;

// Recomputes every element of c = aᵀb without the tensor cores. The matrices are column-major and
// n by n, n is a multiple of TILE, and a block of SIDE² threads checks one tile.
extern "C" __global__ void verify_product(const bf16 *a, const bf16 *b, const bf16 *c, u64 n,
                                          Faults *faults) {
    __shared__ float a_tile[SIDE][TILE + 1], b_tile[SIDE][TILE + 1];
    u32 x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    u64 row = blockIdx.x % (n / TILE) * TILE, column = blockIdx.x / (n / TILE) * TILE;
    float sum[PER_THREAD][PER_THREAD] = {};
    for (u64 k = 0; k < n; k += SIDE) {
        for (u32 line = y; line < TILE; line += SIDE) {
            a_tile[x][line] = widen(a[(row + line) * n + k + x]);
            b_tile[x][line] = widen(b[(column + line) * n + k + x]);
        }
        __syncthreads();
#pragma unroll 1
        for (int step = 0; step < SIDE; step++) {
#pragma unroll
            for (int at = 0; at < PER_THREAD * PER_THREAD; at++) {
                int i = at / PER_THREAD, j = at % PER_THREAD;
                sum[i][j] += a_tile[step][x + i * SIDE] * b_tile[step][y + j * SIDE];
            }
        }
        __syncthreads();
    }
#pragma unroll
    for (int at = 0; at < PER_THREAD * PER_THREAD; at++) {
        int i = at / PER_THREAD, j = at % PER_THREAD;
        u64 element = (column + y + j * SIDE) * n + row + x + i * SIDE;
        // One bf16 step, and room for another order of summation. NaN fails the comparison.
        float allowed = fabsf(sum[i][j]) / 128 + 0.05f;
        if (!(fabsf(widen(c[element]) - sum[i][j]) <= allowed)) report(faults, 1, element * 2);
    }
}

// A rank's term is a small integer, so the sum over 60,000 ranks is exact in any order.
constexpr u32 CYCLE = 16;

__device__ __forceinline__ u32 term(uint4 noise, u64 rank) {
    return noise.y % 256 + (noise.w + (u32)rank) % CYCLE + 1;
}

extern "C" __global__ void fill_terms(float *terms, u64 elements, u64 seed, u64 rank) {
    u64 element = thread_index();
    if (element < elements) terms[element] = term(pattern(element, seed, 0), rank);
}

extern "C" __global__ void verify_sums(const float *sums, u64 elements, u64 seed, u64 ranks,
                                       Faults *faults) {
    u64 element = thread_index();
    if (element >= elements) return;
    uint4 noise = pattern(element, seed, 0);
    u32 expected = 0;
#pragma unroll 1
    for (u32 rank = 0; rank < CYCLE; rank++) {
        expected += term(noise, rank) * (((u32)ranks + CYCLE - 1 - rank) / CYCLE);
    }
    if (sums[element] != (float)expected) report(faults, 1, element * 4);
}
