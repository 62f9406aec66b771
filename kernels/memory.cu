// Writes, checks and copies device memory. A unit is 16 bytes, the widest load.
#include "common.cuh"

extern "C" __global__ void fill(uint4 *memory, u64 units, u64 seed, u64 flip) {
    u64 unit = thread_index();
    if (unit < units) memory[unit] = pattern(unit, seed, flip);
}

// Each thread has several loads in flight before it looks at any.
constexpr int LOADS = 4;

extern "C" __global__ void verify(const uint4 *__restrict__ memory, u64 units, u64 seed, u64 flip,
                                  Faults *faults) {
    u64 first = (u64)blockIdx.x * blockDim.x * LOADS + threadIdx.x;
    uint4 found[LOADS];
#pragma unroll
    for (int load = 0; load < LOADS; load++) {
        found[load] = memory[min(first + load * blockDim.x, units - 1)];
    }
#pragma unroll
    for (int load = 0; load < LOADS; load++) {
        u64 unit = first + load * blockDim.x;
        uint4 got = found[load], want = pattern(unit, seed, flip);
        u32 x = got.x ^ want.x, y = got.y ^ want.y, z = got.z ^ want.z, w = got.w ^ want.w;
        if ((x | y | z | w) && unit < units) report(faults, !!x + !!y + !!z + !!w, unit * 16);
    }
}

// Marking the loads evict-last makes L2 drain the stores first, which is worth 1.3% on an H100.
extern "C" __global__ void copy(uint4 *to, const uint4 *from, u64 units) {
    u64 unit = thread_index();
    if (unit >= units) return;
    u64 policy;
    uint4 value;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(from + unit), "l"(policy));
    to[unit] = value;
}

extern "C" __global__ void compare(const uint4 *left, const uint4 *right, u64 units,
                                   Faults *faults) {
    u64 unit = thread_index();
    if (unit >= units) return;
    uint4 a = left[unit], b = right[unit];
    u32 wrong = (a.x != b.x) + (a.y != b.y) + (a.z != b.z) + (a.w != b.w);
    if (wrong) report(faults, wrong, unit * 16);
}
