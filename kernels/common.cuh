// crates/model/src/bench/pattern.rs is the host's twin of `pattern`.
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

struct Faults {
    u64 count;
    u64 first_byte;
};

// Differs at every address, so a stuck address line shows as well as a stuck bit.
__device__ __forceinline__ uint4 pattern(u64 unit, u64 seed, u64 flip) {
    u64 mixed = (unit + seed) * 0x9e3779b97f4a7c15ull;
    mixed ^= mixed >> 32;
    u64 low = (mixed * 0xbf58476d1ce4e5b9ull) ^ flip;
    u64 high = (mixed * 0x94d049bb133111ebull) ^ flip;
    return make_uint4((u32)low, (u32)(low >> 32), (u32)high, (u32)(high >> 32));
}

__device__ __forceinline__ u64 thread_index() {
    return (u64)blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ void report(Faults *faults, u32 count, u64 byte) {
    atomicAdd(&faults->count, (u64)count);
    atomicMin(&faults->first_byte, byte);
}
