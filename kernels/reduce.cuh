// Sums over a block, always in the same order. Every thread of a one-dimensional block calls them.
#pragma once
#include "common.cuh"

template <typename T>
DEVICE T warp_sum(T value) {
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(FULL_WARP, value, step);
    return value;
}

// Replaces each of `values` by its sum over the block, in every thread.
template <int THREADS, typename T, int COUNT>
DEVICE void block_sums(T (&values)[COUNT]) {
    __shared__ T of_warp[THREADS / 32][COUNT], totals[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const T sum = warp_sum(values[i]);
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32][i] = sum;
    }
    __syncthreads();
    if (threadIdx.x < COUNT) {
        T total = 0;
        for (int warp = 0; warp < THREADS / 32; ++warp) total += of_warp[warp][threadIdx.x];
        totals[threadIdx.x] = total;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < COUNT; ++i) values[i] = totals[i];
}

template <int THREADS, typename T>
DEVICE T block_sum(T value) {
    T values[1] = {value};
    block_sums<THREADS>(values);
    return values[0];
}
