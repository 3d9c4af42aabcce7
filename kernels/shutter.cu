// Taking the camera's own motion out of a frame. Twin of src/vision/shutter/cpu.rs.
#include "frame.cuh"

constexpr float SURFACE_SHARE = 0.05f;
constexpr int SLOPE_REACH = 4;
constexpr int KEYPOINT_THREADS = 8;

struct ShutterMotion {
    float3 velocity_m_per_s, angular_velocity_rad_per_s;
    float readout_s, depth_delay_s;

    // How fast what a pixel shows drifts: across and down in pixels, and away as a share of its depth.
    DEVICE float3 drift(const Pinhole& camera, float x, float y, float depth_m) const {
        const float3 ray = camera.unproject(x, y, 1.0f);
        const float nearness = depth_m > 0.0f ? 1.0f / depth_m : 0.0f;
        const float3 back = velocity_m_per_s * nearness + cross(angular_velocity_rad_per_s, ray);
        return {(ray.x * back.z - back.x) * camera.fx, (ray.y * back.z - back.y) * camera.fy, -back.z};
    }
    DEVICE float row_time_s(const Pinhole& camera, float y) const {
        return readout_s * (y / camera.height - 0.5f);
    }
};
static_assert(sizeof(ShutterMotion) == 32);

DEVICE float stretch(float away, float time_s) { return clampf(1.0f - away * time_s, 0.5f, 2.0f); }

DEVICE Keypoint move_keypoint(const Pinhole& camera, const float* depths_m, const ShutterMotion& sweep,
                              Keypoint keypoint, float2& slope) {
    const float3 drift = sweep.drift(camera, keypoint.x, keypoint.y, keypoint.depth_m);
    const float time_s = sweep.row_time_s(camera, keypoint.y);
    const auto nearest = [&](float from, float speed, int len) {
        return int(clampf(from + speed * sweep.depth_delay_s + 0.5f, SLOPE_REACH, len - 1 - SLOPE_REACH));
    };
    const float* at = depths_m + nearest(keypoint.y, drift.y, camera.height) * camera.width +
                      nearest(keypoint.x, drift.x, camera.width);
    const int step = SLOPE_REACH * camera.width;
    const float found_m = at[0], around[4] = {at[-SLOPE_REACH], at[SLOPE_REACH], at[-step], at[step]};
    bool is_smooth = true;
    for (float depth_m : around) is_smooth &= fabsf(depth_m - found_m) < SURFACE_SHARE * found_m;
    const float scale = is_smooth ? 0.5f / SLOPE_REACH : nanf("");
    slope = {(around[1] - around[0]) * scale, (around[3] - around[2]) * scale};
    const float depth_m = found_m > 0.0f ? found_m * stretch(drift.z, time_s + sweep.depth_delay_s)
                                         : keypoint.depth_m * stretch(drift.z, time_s);
    return {keypoint.x - drift.x * time_s, keypoint.y - drift.y * time_s, depth_m, keypoint.scale_px};
}

// The 2x2 texels around a place, which is first held within the image.
struct Around {
    Texel a, b, c, d;
    float right, down;
    bool is_inside;

    DEVICE Around(const Pinhole& camera, const Texel* texels, float x, float y) {
        const float held_x = clampf(x, 0.0f, camera.width - 1), held_y = clampf(y, 0.0f, camera.height - 1);
        const int column = min(int(held_x), camera.width - 2), row = min(int(held_y), camera.height - 2);
        const Texel* first = texels + row * camera.width + column;
        a = first[0], b = first[1], c = first[camera.width], d = first[camera.width + 1];
        right = held_x - column, down = held_y - row;
        is_inside = fabsf(x - held_x) <= 0.5f && fabsf(y - held_y) <= 0.5f;
    }
    DEVICE float blend(float Texel::*value) const {
        const float top = a.*value + right * (b.*value - a.*value);
        const float bottom = c.*value + right * (d.*value - c.*value);
        return top + down * (bottom - top);
    }
    DEVICE Texel nearest() const {
        if (down > 0.5f) return right > 0.5f ? Texel(d) : Texel(c);
        return right > 0.5f ? Texel(b) : Texel(a);
    }
};

DEVICE Texel moved_texel(const Pinhole& camera, const ShutterMotion& sweep, const Texel* texels, int index) {
    const float x = index % camera.width, y = index / camera.width;
    const float3 drift = sweep.drift(camera, x, y, texels[index].depth_m);
    const float colour_s = sweep.row_time_s(camera, y), depth_s = colour_s + sweep.depth_delay_s;
    const Around colour(camera, texels, x + drift.x * colour_s, y + drift.y * colour_s);
    const Around depth(camera, texels, x + drift.x * depth_s, y + drift.y * depth_s);
    Texel moved = depth.nearest();
    const auto is_level = [&](const Texel& corner) {
        return fabsf(corner.depth_m - moved.depth_m) < moved.depth_m * SURFACE_SHARE;
    };
    const bool is_smooth = is_level(depth.a) && is_level(depth.b) && is_level(depth.c) && is_level(depth.d);
    const float factor = colour.is_inside && depth.is_inside ? stretch(drift.z, depth_s) : 0.0f;
    moved.free_mm = int(fminf(moved.free_mm * factor, 65535.0f));
    moved.depth_m = (is_smooth ? depth.blend(&Texel::depth_m) : moved.depth_m) * factor;
    moved.intensity = colour.blend(&Texel::intensity);
    return moved;
}

// The keypoints come first, since the host waits for them to cross the bus; then a thread for each texel.
KERNEL straighten(Grids grids, ShutterMotion sweep, FrameView from, FrameView to, const float* __restrict__ depth_m,
                  Keypoint* host_keypoints, float2* host_slopes) {
    int index = thread_x();
    if (index < KEYPOINT_THREADS * from.count) {
        reinterpret_cast<uint4*>(to.descriptors)[index] = reinterpret_cast<const uint4*>(from.descriptors)[index];
        if (index < from.count) {
            float2 slope;
            const Keypoint moved = move_keypoint(grids.full, depth_m, sweep, from.keypoints[index], slope);
            to.keypoints[index] = host_keypoints[index] = moved;
            host_slopes[index] = slope;
        }
        return;
    }
    index -= KEYPOINT_THREADS * from.count;
    const int dense_len = grids.dense.width * grids.dense.height;
    if (index < dense_len) {
        to.dense[index] = moved_texel(grids.dense, sweep, from.dense, index);
    } else if (index -= dense_len; index < grids.thumbnail.width * grids.thumbnail.height) {
        to.thumbnail[index] = moved_texel(grids.thumbnail, sweep, from.thumbnail, index);
    }
}
