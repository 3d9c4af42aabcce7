// Deskewing: rolling-shutter and depth-delay correction. Twin of src/vision/shutter/cpu.rs.
#include "frame.cuh"

constexpr float SURFACE_SHARE = 0.05f;
constexpr int GRADIENT_REACH = 4;
constexpr int KEYPOINT_THREADS = 8;

struct ShutterMotion {
    float3 velocity_m_per_s, angular_velocity_rad_per_s;
    float readout_s, depth_delay_s;

    // The velocity of a static point, per second: across and down in pixels, and away as a share of its depth.
    DEVICE float3 motion_field(const Pinhole& camera, float x, float y, float depth_m) const {
        const float3 ray = camera.unproject(x, y, 1.0f);
        const float inverse_depth = depth_m > 0.0f ? 1.0f / depth_m : 0.0f;
        const float3 back = velocity_m_per_s * inverse_depth + cross(angular_velocity_rad_per_s, ray);
        return {(ray.x * back.z - back.x) * camera.fx, (ray.y * back.z - back.y) * camera.fy, -back.z};
    }
    DEVICE float row_time_s(const Pinhole& camera, float y) const {
        return readout_s * (y / camera.height - 0.5f);
    }
};
static_assert(sizeof(ShutterMotion) == 32);

DEVICE float stretch(float away, float time_s) { return clampf(1.0f - away * time_s, 0.5f, 2.0f); }

DEVICE Keypoint deskew_keypoint(const Pinhole& camera, const float* depths_m, const ShutterMotion& motion,
                                Keypoint keypoint, float2& depth_gradient) {
    const float3 motion_field = motion.motion_field(camera, keypoint.x, keypoint.y, keypoint.depth_m);
    const float time_s = motion.row_time_s(camera, keypoint.y);
    const auto nearest = [&](float from, float speed, int len) {
        return int(clampf(from + speed * motion.depth_delay_s + 0.5f, GRADIENT_REACH, len - 1 - GRADIENT_REACH));
    };
    const float* at = depths_m + nearest(keypoint.y, motion_field.y, camera.height) * camera.width +
                      nearest(keypoint.x, motion_field.x, camera.width);
    const int step = GRADIENT_REACH * camera.width;
    const float found_m = at[0], around[4] = {at[-GRADIENT_REACH], at[GRADIENT_REACH], at[-step], at[step]};
    bool is_smooth = true;
    for (float depth_m : around) is_smooth &= fabsf(depth_m - found_m) < SURFACE_SHARE * found_m;
    const float scale = is_smooth ? 0.5f / GRADIENT_REACH : nanf("");
    depth_gradient = {(around[1] - around[0]) * scale, (around[3] - around[2]) * scale};
    const float depth_m = found_m > 0.0f ? found_m * stretch(motion_field.z, time_s + motion.depth_delay_s)
                                         : keypoint.depth_m * stretch(motion_field.z, time_s);
    return {keypoint.x - motion_field.x * time_s, keypoint.y - motion_field.y * time_s, depth_m, keypoint.scale_px};
}

// The 2x2 texels around a position, which is first clamped to the image.
struct Neighbours {
    Texel a, b, c, d;
    float right, down;
    bool is_inside;

    DEVICE Neighbours(const Pinhole& camera, const Texel* texels, float x, float y) {
        const float clamped_x = clampf(x, 0.0f, camera.width - 1), clamped_y = clampf(y, 0.0f, camera.height - 1);
        const int column = min(int(clamped_x), camera.width - 2), row = min(int(clamped_y), camera.height - 2);
        const Texel* first = texels + row * camera.width + column;
        a = first[0], b = first[1], c = first[camera.width], d = first[camera.width + 1];
        right = clamped_x - column, down = clamped_y - row;
        is_inside = fabsf(x - clamped_x) <= 0.5f && fabsf(y - clamped_y) <= 0.5f;
    }
    DEVICE float bilinear(float Texel::*value) const {
        const float top = a.*value + right * (b.*value - a.*value);
        const float bottom = c.*value + right * (d.*value - c.*value);
        return top + down * (bottom - top);
    }
    DEVICE Texel nearest() const {
        if (down > 0.5f) return right > 0.5f ? Texel(d) : Texel(c);
        return right > 0.5f ? Texel(b) : Texel(a);
    }
};

DEVICE Texel deskew_texel(const Pinhole& camera, const ShutterMotion& motion, const Texel* texels, int index) {
    const float x = index % camera.width, y = index / camera.width;
    const float3 motion_field = motion.motion_field(camera, x, y, texels[index].depth_m);
    const float colour_s = motion.row_time_s(camera, y), depth_s = colour_s + motion.depth_delay_s;
    const Neighbours colour(camera, texels, x + motion_field.x * colour_s, y + motion_field.y * colour_s);
    const Neighbours depth(camera, texels, x + motion_field.x * depth_s, y + motion_field.y * depth_s);
    Texel moved = depth.nearest();
    const auto is_same_surface = [&](const Texel& corner) {
        return fabsf(corner.depth_m - moved.depth_m) < moved.depth_m * SURFACE_SHARE;
    };
    const bool is_smooth =
        is_same_surface(depth.a) && is_same_surface(depth.b) && is_same_surface(depth.c) && is_same_surface(depth.d);
    const float factor = colour.is_inside && depth.is_inside ? stretch(motion_field.z, depth_s) : 0.0f;
    moved.free_mm = int(fminf(moved.free_mm * factor, 65535.0f));
    moved.depth_m = (is_smooth ? depth.bilinear(&Texel::depth_m) : moved.depth_m) * factor;
    moved.intensity = colour.bilinear(&Texel::intensity);
    return moved;
}

// The first threads take the keypoints, which must also cross the bus to the host. Then each texel has a thread.
KERNEL deskew(Grids grids, ShutterMotion motion, FrameView from, FrameView to, const float* __restrict__ depth_m,
              Keypoint* host_keypoints, float2* host_depth_gradients) {
    int index = thread_x();
    if (index < KEYPOINT_THREADS * from.count) {
        reinterpret_cast<uint4*>(to.descriptors)[index] = reinterpret_cast<const uint4*>(from.descriptors)[index];
        if (index < from.count) {
            float2 depth_gradient;
            const Keypoint moved = deskew_keypoint(grids.full, depth_m, motion, from.keypoints[index], depth_gradient);
            to.keypoints[index] = host_keypoints[index] = moved;
            host_depth_gradients[index] = depth_gradient;
        }
        return;
    }
    index -= KEYPOINT_THREADS * from.count;
    const int dense_len = grids.dense.width * grids.dense.height;
    if (index < dense_len) {
        to.dense[index] = deskew_texel(grids.dense, motion, from.dense, index);
    } else if (index -= dense_len; index < grids.thumbnail.width * grids.thumbnail.height) {
        to.thumbnail[index] = deskew_texel(grids.thumbnail, motion, from.thumbnail, index);
    }
}
