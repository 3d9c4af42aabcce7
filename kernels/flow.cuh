// Types and helpers of the optical-flow kernels. They follow src/vision/flow down to the order of
// operations, and its files explain the constants.
#pragma once
#include "common.cuh"

namespace flow {

constexpr int PATCH_SIDE = 8, PATCH_CENTRE = 4;
// The bytes that patches are compared by have a replicated border of this many pixels.
constexpr int BORDER = 8;

struct SupportWeights {
    uint8_t weights[PATCH_SIDE * PATCH_SIDE];
};

struct SearchRound {
    int starts_level, shift, jump;
    uint32_t seed;
    int radii[4];
};

struct NeighbourTest {
    int spacing;
    float tolerance_px, min_count;
};

struct MedianFilter {
    int spacing, fills_holes;
    float falloff;
};

struct EnergyWeights {
    float colour, gradient, smoothness, matches, edge_falloff, relaxation, gradient_floor;
};

struct alignas(8) BestMatch {
    int16_t u, v;
    float cost;
};

// One level's buffers. Each array is a sequence of whole-image planes, listed here in order.
struct FlowLayer {
    // (red, green, blue, luma) of the first image, and of the second
    float4* colour;
    // Red, green, blue and census of each image, with the border.
    uint32_t* bytes;
    // The forward matches, then the backward ones.
    BestMatch *best, *next_best;
    // (u, v, confidence)
    float4 *field, *spare;
    // The fourteen channels of the CPU's `DataTerms`.
    float4* data_terms;
    // (the guide's u, v and weight, the weight of smoothness)
    float4* priors;
    // (link right, link down, right-hand side), (the inverse matrix)
    float4* system;
    int width, height;

    DEVICE int area() const { return width * height; }
    DEVICE bool holds(int x, int y) const { return x >= 0 && y >= 0 && x < width && y < height; }
    // The index of a pixel, with the border replicated beyond the image.
    DEVICE int at(int x, int y) const {
        return clampi(y, 0, height - 1) * width + clampi(x, 0, width - 1);
    }
    DEVICE bool in_view(float x, float y) const {
        return x >= -0.5f && y >= -0.5f && x <= width - 0.5f && y <= height - 0.5f;
    }
    DEVICE int bordered_width() const { return width + 2 * BORDER; }
    DEVICE uint32_t* bytes_at(int image, int x, int y) const {
        return bytes + (image * (height + 2 * BORDER) + y + BORDER) * bordered_width() + x + BORDER;
    }
};

// The flow that guides the refinement, `shift` levels finer than the current one. It may be null.
struct GuideField {
    const float4* field;
    int width, shift;

    DEVICE float4 operator()(int x, int y) const {
        if (!field) return {};
        const float4 found = field[(y << shift) * width + (x << shift)];
        const float scale = 1.0f / (1 << shift);
        return {found.x * scale, found.y * scale, found.z, 0.0f};
    }
};

DEVICE float4 with_luma(float3 c) { return {c.x, c.y, c.z, c.x * 0.3f + c.y * 0.6f + c.z * 0.1f}; }

DEVICE void cubic(float t, float (&taps)[4]) {
    taps[0] = ((-0.5f * t + 1.0f) * t - 0.5f) * t;
    taps[1] = (1.5f * t - 2.5f) * t * t + 1.0f;
    taps[2] = ((-1.5f * t + 2.0f) * t + 0.5f) * t;
    taps[3] = (0.5f * t - 0.5f) * t * t;
}

}  // namespace flow
