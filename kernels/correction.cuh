// The sensor model at one frame's motion. Twin of `Correction` in src/vision/correction/mod.rs.
#pragma once
#include "frame.cuh"
#include "sample.cuh"

constexpr int BIAS_COLUMNS = 7, BIAS_ROWS = 5;

struct Correction {
    Rigid depth_from_camera;
    float3 velocity_m_per_s, angular_velocity_rad_per_s;
    float readout_s, colour_zoom, depth_zoom;
    float bias_per_m[BIAS_COLUMNS * BIAS_ROWS];

    // How far the camera's motion carries a point that is fixed to it, from the middle row to row `y`.
    DEVICE float3 carried(const Pinhole& camera, float3 point, float y) const {
        return (velocity_m_per_s + cross(angular_velocity_rad_per_s, point)) * (readout_s * (y / camera.height - 0.5f));
    }
    DEVICE float bias_at(const Pinhole& camera, float2 pixel) const {
        const float across = float(BIAS_COLUMNS - 1) / camera.width, down = float(BIAS_ROWS - 1) / camera.height;
        return bilinear(BIAS_COLUMNS, BIAS_ROWS, pixel.x * across, pixel.y * down,
                        [&](int column, int row) { return bias_per_m[row * BIAS_COLUMNS + column]; });
    }
};
static_assert(sizeof(Correction) == 224);

DEVICE Pinhole zoomed(Pinhole camera, float zoom) {
    camera.fx *= zoom, camera.fy *= zoom;
    return camera;
}
