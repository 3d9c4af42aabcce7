// Twin of `FlowVector` in src/vision/scene_flow/mod.rs.
#pragma once
#include "common.cuh"

enum Validity : uint32_t { NO_DEPTH, OUT_OF_VIEW, OCCLUDED, SEEN };

struct alignas(8) FlowVector {
    float3 motion_m, residual_m;
    float flow_px[2], moving;
    Validity validity;
};
