// A preprocessed frame and its motion mask. Twin of src/vision/frame.rs and texel.rs.
#pragma once
#include "common.cuh"

constexpr int MAX_KEYPOINTS = 2048;
constexpr float DESCRIPTOR_NORM = 320.0f;
constexpr float NORMAL_SCALE = 32767.0f;
constexpr float ODDS_SCALE = 16.0f;
constexpr int IGNORED = 127;

struct Grids {
    Pinhole full, dense, thumbnail;
};
static_assert(sizeof(Grids) == 72);

struct alignas(16) Keypoint {
    float x, y, depth_m, scale_px;

    DEVICE float3 point(const Pinhole& camera) const { return camera.unproject(x, y, depth_m); }
};
static_assert(sizeof(Keypoint) == 16);

struct alignas(16) Texel {
    float depth_m, intensity;
    int16_t packed_normal[3];
    uint16_t free_mm;

    DEVICE float3 normal() const {
        return float3{float(packed_normal[0]), float(packed_normal[1]), float(packed_normal[2])} *
               (1.0f / NORMAL_SCALE);
    }
};
static_assert(sizeof(Texel) == 16);

struct Exposure {
    unsigned pixels_with_depth, intensity;
};
static_assert(sizeof(Exposure) == 8);

struct FrameView {
    Keypoint* keypoints;
    uint8_t* descriptors;
    Texel* dense;
    Texel* thumbnail;
    int8_t* pixel_odds;
    int8_t* keypoint_odds;
    int count, padding;
};
static_assert(sizeof(FrameView) == 56);
