// The cost volume. Twin of src/vision/stereo/cpu/cost.rs.
#include "stereo.cuh"

// The pixels of a row that one thread compares, reusing the right image's features.
constexpr int RUN = 8;

// Packs a value with its minimum and maximum within half a pixel, a byte each.
DEVICE uint32_t interval(int before, int value, int after) {
    before = (value + before) / 2, after = (value + after) / 2;
    return value | min(value, min(before, after)) << 8 | max(value, max(before, after)) << 16;
}

// The grid's z picks the image. Also clears `right_best` for `choose_winners`.
KERNEL describe_pixels(SgmParams params, const uint8_t* __restrict__ pair, uint2* __restrict__ features,
                       uint32_t* __restrict__ right_best) {
    const int x = thread_x(), y = thread_y(), at = y * params.width + x;
    if (!params.holds(x, y)) return;
    const int start = blockIdx.z * params.width * params.height;
    const auto grey = [&](int column, int row) -> int { return pair[start + params.nearest(column, row)]; };
    const int centre = grey(x, y);
    if (params.block_cost) {
        const auto sobel = [&](int column) {
            column = clampi(column, 0, params.width - 1);
            const auto dx = [&](int row) { return grey(column + 1, row) - grey(column - 1, row); };
            return clampi(dx(y - 1) + 2 * dx(y) + dx(y + 1), -SOBEL_CAP, SOBEL_CAP) + SOBEL_CAP;
        };
        features[start + at] = {interval(sobel(x - 1), sobel(x), sobel(x + 1)),
                                interval(grey(x - 1, y), centre, grey(x + 1, y))};
    } else {
        uint32_t bits = 0;
#pragma unroll
        for (int k = 0; k < 25; ++k) {
            if (k != 12) bits = bits << 1 | (grey(x + k % 5 - 2, y + k / 5 - 2) < centre);
        }
        features[start + at] = {bits, uint32_t(centre)};
    }
    if (blockIdx.z == 0) right_best[at] = ~0u;
}

DEVICE int birchfield_tomasi(uint32_t left, uint32_t right) {
    const auto outside = [](int value, int interval) {
        return max(0, max(value - (interval >> 16), (interval >> 8 & 255) - value));
    };
    return min(outside(left & 255, right), outside(right & 255, left));
}

// A mask of the bytes, of the four from disparity `first`, whose disparity is at least `limit`.
DEVICE uint32_t bytes_from(int limit, int first) {
    return __funnelshift_lc(0, ~0u, 8 * max(limit - first, 0));
}

template <bool BLOCK>
DEVICE void compare_run(const SgmParams& params, const uint2* __restrict__ features, uint32_t* __restrict__ costs) {
    const int words = params.stride / 4, word = thread_x() % words, start = thread_x() / words * RUN;
    const int row = blockIdx.y * params.width, first = 4 * word;
    if (start >= params.width) return;
    uint2 right[RUN + 3];
#pragma unroll
    for (int i = 0; i < RUN + 3; ++i) {
        right[i] = features[params.width * params.height + row + clampi(start - first - 3 + i, 0, params.width - 1)];
    }
    const uint32_t padding = bytes_from(params.disparities, first);
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const int x = start + i;
        const uint2 a = features[row + min(x, params.width - 1)];
        uint32_t packed = 0;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const uint2 b = right[i + 3 - k];
            const uint32_t cost = BLOCK ? birchfield_tomasi(a.x, b.x) + birchfield_tomasi(a.y, b.y) / 4
                                        : __popc(a.x ^ b.x) + min(__usad(a.y, b.y, 0), BRIGHTNESS_CAP) / 4;
            packed += cost << 8 * k;
        }
        const uint32_t outside = bytes_from(x + 1, first);
        packed = (packed & ~outside) | (OUTSIDE_COST * 0x01010101u & outside) | padding;
        if (x < params.width) costs[(row + x) * words + word] = packed;
    }
}

// The grid's y is the row, and a thread takes four disparities of a run of pixels.
KERNEL compare_census(SgmParams params, const uint2* __restrict__ features, uint32_t* __restrict__ costs) {
    compare_run<false>(params, features, costs);
}

KERNEL compare_intervals(SgmParams params, const uint2* __restrict__ features, uint32_t* __restrict__ costs) {
    compare_run<true>(params, features, costs);
}

// One thread handles each word of the volume.
KERNEL average_blocks(SgmParams params, const uint32_t* __restrict__ pixel_costs, uint32_t* __restrict__ costs) {
    if (thread_x() >= params.words()) return;
    const int words = params.stride / 4, word = thread_x() % words, pixel = thread_x() / words;
    const int x = pixel % params.width, y = pixel / params.width, radius = params.block_radius_px;
    uint32_t even = 0, odd = 0;
    for (int j = -radius; j <= radius; ++j) {
        for (int i = -radius; i <= radius; ++i) {
            const uint32_t packed = pixel_costs[params.nearest(x + i, y + j) * words + word];
            even += packed & 0x00ff00ff, odd += packed >> 8 & 0x00ff00ff;
        }
    }
    const auto mean = [&](uint32_t sum) { return min((sum * params.block_gain + (1 << 15)) >> 16, MAX_COST); };
    costs[thread_x()] = mean(even & 0xffff) | mean(odd & 0xffff) << 8 | mean(even >> 16) << 16 |
                        mean(odd >> 16) << 24 | bytes_from(params.disparities, 4 * word);
}
