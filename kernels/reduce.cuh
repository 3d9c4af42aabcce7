// Reductions over a warp or a block, always in the same order. Every thread of the warp or block must call
// them, and the block must be one-dimensional.
#pragma once
#include "common.cuh"

DEVICE int warp_sum(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(FULL_WARP, value);
#else
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(FULL_WARP, value, step);
    return value;
#endif
}

DEVICE int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(FULL_WARP, value);
#else
    for (int step = 16; step > 0; step /= 2) value = max(value, __shfl_xor_sync(FULL_WARP, value, step));
    return value;
#endif
}

// Lane i gets the warp's total of value i % COUNT. In each round a lane keeps half of its values, and
// exchanges the other half with a partner.
template <typename T, int COUNT>
DEVICE T warp_totals(const T (&values)[COUNT], int width = COUNT) {
    static_assert(32 % COUNT == 0);
    if constexpr (COUNT == 1) {
        T total = values[0];
#pragma unroll
        for (int step = width; step < 32; step *= 2) total += __shfl_xor_sync(FULL_WARP, total, step);
        return total;
    } else {
        constexpr int HALF = COUNT / 2;
        const bool high = threadIdx.x & HALF;
        T halved[HALF];
#pragma unroll
        for (int i = 0; i < HALF; ++i) {
            const T lower = values[i], upper = values[i + HALF];
            halved[i] = (high ? upper : lower) + __shfl_xor_sync(FULL_WARP, high ? lower : upper, HALF);
        }
        return warp_totals(halved, width);
    }
}

// Thread i < COUNT gets the sum, over all warps, of `own` in lane i. A barrier must come between two calls.
template <int THREADS, int COUNT, typename T>
DEVICE T across_warps(T own) {
    __shared__ T of_warp[THREADS / 32][COUNT];
    if (threadIdx.x % 32 < COUNT) of_warp[threadIdx.x / 32][threadIdx.x % 32] = own;
    __syncthreads();
    T total = 0;
    if (threadIdx.x < COUNT) {
#pragma unroll
        for (int warp = 0; warp < THREADS / 32; ++warp) total += of_warp[warp][threadIdx.x];
    }
    return total;
}

// Thread i < COUNT gets the block's total of value i. A barrier must come between two calls.
template <int THREADS, typename T, int COUNT>
DEVICE T block_totals(const T (&values)[COUNT]) {
    return across_warps<THREADS, COUNT>(warp_totals(values));
}

// Every thread gets the sum. A kernel calls this once.
template <int THREADS>
DEVICE int block_sum(int value) {
    __shared__ int of_warp[THREADS / 32];
    const int own = warp_sum(value);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = own;
    __syncthreads();
    int total = 0;
    for (int sum : of_warp) total += sum;
    return total;
}
