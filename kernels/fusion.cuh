// A sample, a voxel, and what the one does to the other. Twin of voxel.rs and cpu/update.rs in src/vision/fusion.
#pragma once
#include "common.cuh"

constexpr int BLOCK_SIDE = 8, BLOCK_VOXELS = 512;
constexpr float MAX_BANDS_BEHIND = 2.5f, EDGE_CONFIDENCE = 0.5f, FACING_SCALE = 64.0f, MEMORY_FRAMES = 100.0f, FREE_BANDS = 2.0f;
constexpr int AT_EDGE = 128;
constexpr unsigned GONE_FRAMES = 8, EMPTIED = 255;

struct Model {
    DepthNoise noise;
    float voxel_m, band_m, band_sigmas, max_depth_m;
    unsigned min_frames;
    float max_through_share;
    unsigned is_live;

    DEVICE float unit_m() const { return max_depth_m / 65535.0f; }
};
static_assert(sizeof(Model) == 36);

struct Frustum {
    float planes[5][4];

    DEVICE bool meets_cube(int3 key, float side_m) const {
        const float x = (key.x + 0.5f) * side_m, y = (key.y + 0.5f) * side_m, z = (key.z + 0.5f) * side_m;
        bool meets = true;
        for (const auto& plane : planes) meets &= plane[0] * x + plane[1] * y + plane[2] * z + plane[3] > -(0.87f * side_m);
        return meets;
    }
};

struct Placement {
    Rigid camera_from_world;
    Pinhole camera;
    Frustum frustum;
    float gain[3];
    unsigned frames;
};
static_assert(sizeof(Placement) == 168);

struct Surface {
    float depth_m, facing, band_m, confidence, sigma_m;
};

struct alignas(8) Sample {
    uint16_t depth, free;
    uint8_t colour[3], facing;

    DEVICE Surface surface(const Model& model) const {
        const float depth_m = depth * model.unit_m(), slope = (facing % AT_EDGE) * (1.0f / FACING_SCALE);
        const float confidence = facing >= AT_EDGE ? EDGE_CONFIDENCE : 1.0f;
        const float sigma_m = model.noise.depth_sigma_m(depth_m);
        const float band_m = fmaxf(fmaxf(confidence * model.band_m, model.voxel_m), model.band_sigmas * sigma_m * slope);
        return {depth_m, slope, band_m, confidence, sigma_m};
    }
};
static_assert(sizeof(Sample) == 8);

struct alignas(16) Voxel {
    float distance_m, weight;
    uint16_t colour[3];
    uint8_t near, through;

    DEVICE bool is_static(const Model& model) const {
        const bool has_moved_away =
            !model.is_live && distance_m < 0.0f && float(through) > model.max_through_share * (float(near) + float(through));
        return near >= model.min_frames && !has_moved_away;
    }

    DEVICE bool was_emptied(const Model& model) const { return model.is_live && through == EMPTIED; }

    DEVICE bool was_always_free(const Model& model) const { return near == 0 && distance_m > 0.0f && !was_emptied(model); }

    DEVICE void count(bool is_live, unsigned more_near, unsigned more_through) {
        unsigned nears = near + more_near, throughs = through + more_through;
        if (is_live) {
            nears = min(nears, 255u), throughs = more_near > 0 ? 0 : min(throughs, through == EMPTIED ? EMPTIED : GONE_FRAMES);
        } else if (max(nears, throughs) > 255) {
            nears = (nears + 1) / 2, throughs = (throughs + 1) / 2;
        }
        near = nears, through = throughs;
        if (is_live && throughs == GONE_FRAMES && distance_m < 0.0f) *this = {0.0f, 0.0f, {}, 0, EMPTIED};
    }

    DEVICE bool integrate(const Model& model, Sample sample, float depth_m, const Placement& placement) {
        const Surface surface = sample.surface(model);
        const float band_m = surface.band_m, gap_m = surface.depth_m - depth_m, seen_m = gap_m * surface.facing;
        const bool is_observed = sample.depth > 0 && seen_m > -band_m && gap_m > -MAX_BANDS_BEHIND * band_m;
        const bool is_near = is_observed && seen_m < band_m, is_live = model.is_live;
        if (is_observed) {
            const float falloff = surface.confidence * (band_m + fminf(seen_m, 0.0f)) / (band_m * surface.sigma_m);
            const float added = falloff * falloff * surface.facing * float(placement.frames);
            if (is_live && is_near && near == 0) {
                weight = fminf(weight, added);
            } else if (is_live && 4.0f * MEMORY_FRAMES * added > weight) {
                weight *= 1.0f - 1.0f / MEMORY_FRAMES;
            }
            weight += added;
            const float share = added / fmaxf(weight, FLT_MIN);
            distance_m += share * (fminf(seen_m, band_m) - distance_m);
            if (is_near) {
                const float of_colour = near == 0 ? 1.0f : share * (1.0f - fabsf(seen_m) / band_m);
#pragma unroll
                for (int channel = 0; channel < 3; ++channel) {
                    const float level = fminf(sample.colour[channel] * placement.gain[channel], 255.0f);
                    const float before = colour[channel];
                    colour[channel] = unsigned(before + of_colour * (256.0f * level - before) + 0.5f);
                }
                count(is_live, placement.frames, 0);
            }
        }
        const bool is_far_ahead = is_live && is_observed && seen_m > FREE_BANDS * band_m;
        const bool is_free = (!is_near && depth_m < sample.free * model.unit_m()) || is_far_ahead;
        if (is_free) count(is_live, 0, placement.frames);
        return is_observed || is_free;
    }
};
static_assert(sizeof(Voxel) == 16);
