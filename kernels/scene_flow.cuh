// Types and sampling helpers of the scene-flow kernels. They follow src/vision/scene_flow/cpu down to
// the order of operations, and its files explain the constants.
#pragma once
#include "cells.cuh"
#include "flow_vector.cuh"

namespace scene_flow {

constexpr float TYPICAL_DEPTH_M = 2.0f, HOLE_STEP_M = 0.2f, MIN_DEPTH_M = 0.01f;
constexpr float OCCLUDER_FALLOFF = 1000.0f, HOLE_FALLOFF = 10.0f;
constexpr float SURFACE_GAP_M = 0.1f, DEPTH_FALLOFF = 1000.0f, EDGE_FALLOFF = 400.0f;
constexpr float SHADING_GRADIENT = 0.025f, NOISE_GRADIENT_SQUARED = 0.5f;
constexpr float NOISE_SHARE = 0.7f, SLOPE_SHARE = 0.3f;
constexpr int EXPOSURE_SIDE = 32, EXPOSURE_BINS = 1024;
constexpr float EXPOSURE_SCALE = 1536.0f;

struct LevelParams {
    Pinhole camera;
    DepthNoise noise;
    uint32_t offset;
    float smoothness[3], step[3], dual_step[3];
    float depth_weight, stillness, seed_error_m, seed_error_rad, seed_error_share;
    uint32_t padding;

    DEVICE int area() const { return camera.width * camera.height; }
    DEVICE bool holds(int x, int y) const {
        return x >= 0 && y >= 0 && x < camera.width && y < camera.height;
    }
    DEVICE bool in_view(float3 at) const {
        return at.x >= -0.5f && at.y >= -0.5f && at.x <= camera.width - 0.5f &&
               at.y <= camera.height - 0.5f;
    }
    DEVICE float surface_gap_m(float depth_m) const {
        return SURFACE_GAP_M + 3.0f * noise.depth_sigma_m(depth_m);
    }
    // Whether a surface at `found_m` occludes a point at `depth_m`.
    DEVICE bool occludes(float found_m, float depth_m) const {
        return found_m > 0.0f && found_m - depth_m < -surface_gap_m(depth_m);
    }
};
static_assert(sizeof(LevelParams) == 96);

// One level's buffers. Each array is a sequence of whole-image planes, listed here in order.
struct SceneFlowLayer {
    LevelParams params;
    // (seeded column, row and depth, own depth), (intensity, boundary weight, link right, link down)
    float4* source;
    // (intensity, its gradient, boundary weight), (depth, its gradient, 1 if known)
    float4* target_pixels;
    // (u, v, w)
    float4* flow;
    // (brightness residual, its step), (depth residual, its weight), (steps of u, v, w and of the
    // depth residual's dual), (median weight, link right, link down)
    float4* terms;
    // (u, v, w), (the same extrapolated), (duals across, the depth residual's dual), (duals down)
    float4* state;
    // The output of the next iterations, since tiles read each other's pixels.
    float4* next_state;
    float* gain;
};

struct Tally {
    uint32_t moving, untracked, known_still, contradicted;
};

// Everything that differs from one solve to the next.
struct SolveArgs {
    const float *from_intensity, *from_depth_m, *to_intensity, *to_depth_m;
    FlowVector* out;
    Rigid seed;
    Cells still;
    uint32_t is_depth_alone;
    // It is uploaded as zeros.
    Tally tally;
    uint32_t padding;
};

DEVICE float4 with_w(float3 v, float w = 0.0f) { return {v.x, v.y, v.z, w}; }
DEVICE float clamp_unit(float value) { return clampf(value, -1.0f, 1.0f); }
DEVICE float affinity(float step_m) { return 1.0f / (1.0f + EDGE_FALLOFF * step_m * step_m); }

DEVICE float link(float a_m, float b_m, float inverse_focal) {
    const float near = fminf(a_m, b_m), far = fmaxf(a_m, b_m);
    const float across = (near > 0.0f ? near : TYPICAL_DEPTH_M) * inverse_focal;
    const float along = near > 0.0f || far <= 0.0f ? far - near : HOLE_STEP_M;
    return 2.0f / sqrtf(across * across + along * along);
}

// The 3x3 pixels around one, in raster order, with zeros outside the image.
struct Window {
    float v[9];

    DEVICE Window(const LevelParams& params, const float* pyramid, int x, int y) {
        const float* image = pyramid + params.offset;
#pragma unroll
        for (int i = 0; i < 9; ++i) {
            const int column = x + i % 3 - 1, row = y + i / 3 - 1;
            v[i] = params.holds(column, row) ? image[row * params.camera.width + column] : 0.0f;
        }
    }
    DEVICE float3 row() const { return {v[3], v[4], v[5]}; }
    DEVICE float3 column() const { return {v[1], v[4], v[7]}; }
};

DEVICE float boundary_weight(const Window& depth) {
    const float centre = depth.v[4];
    float nearest = centre, least = centre;
#pragma unroll
    for (const float z : depth.v) {
        nearest = fminf(z > 0.0f ? z : FLT_MAX, nearest);
        least = fminf(z, least);
    }
    const float step = (centre - nearest) / fmaxf(centre, MIN_DEPTH_M);
    return 1.0f / (1.0f + (step * step * OCCLUDER_FALLOFF + (least > 0.0f ? 0.0f : HOLE_FALLOFF)));
}

DEVICE float gradient(float3 v, float before, float after) {
    return (before * (v.y - v.x) + after * (v.z - v.y)) / fmaxf(before + after, 1e-6f);
}

// The derivatives of intensity and depth at pixel `at` of a row or column of `length` pixels.
DEVICE float2 gradients(float3 grey, float3 z, int at, int length, float inverse_focal) {
    const float before = at > 0 ? link(z.x, z.y, inverse_focal) : 0.0f;
    const float after = at + 1 < length ? link(z.y, z.z, inverse_focal) : 0.0f;
    const auto known = [&](float z_m, float weight) { return fminf(z_m, z.y) > 0.0f ? weight : 0.0f; };
    return {gradient(grey, before, after), gradient(z, known(z.x, before), known(z.z, after))};
}

struct Sample {
    float3 grey, depth;
    float boundary_weight;
};

DEVICE Sample sample(const SceneFlowLayer& layer, float3 at) {
    const int width = layer.params.camera.width, height = layer.params.camera.height;
    const float x = clampf(at.x, 0.0f, width - 1), y = clampf(at.y, 0.0f, height - 1);
    const float left = fminf(floorf(x), max(width - 2, 0));
    const float top = fminf(floorf(y), max(height - 2, 0));
    const float right_share = x - left, lower_share = y - top;
    const int across = width > 1, down = height > 1 ? width : 0;
    const float4* corners = layer.target_pixels + int(top) * width + int(left);
    const float gap_m = layer.params.surface_gap_m(at.z);
    Sample sum = {};
    float total = 0.0f, nearest = 0.0f;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
        const bool right = corner % 2, lower = corner / 2;
        const int offset = right * across + lower * down;
        const float4 grey = corners[offset], depth = corners[offset + layer.params.area()];
        const float share =
            (right ? right_share : 1.0f - right_share) * (lower ? lower_share : 1.0f - lower_share);
        const float depth_share = fabsf(depth.x - at.z) < gap_m ? share * depth.w : 0.0f;
        sum.grey = sum.grey + xyz(grey) * share;
        sum.boundary_weight += share * grey.w;
        sum.depth = sum.depth + xyz(depth) * depth_share;
        total += depth_share * depth.w;
        if (right == (right_share > 0.5f) && lower == (lower_share > 0.5f)) nearest = depth.x;
    }
    const float scale = total > 0.1f ? 1.0f / total : 0.0f;
    sum.depth = sum.depth * scale;
    if (!(scale > 0.0f)) sum.depth.x = nearest;
    return sum;
}

}  // namespace scene_flow
