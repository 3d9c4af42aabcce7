// Correcting a frame by the sensor model. Twin of src/vision/correction/cpu.rs.
#include "correction.cuh"

constexpr float SURFACE_SHARE = 0.05f, FAR_M = 100.0f, MAX_STRETCH = 2.0f;
constexpr int GRADIENT_REACH = 4;
constexpr int KEYPOINT_THREADS = 8;

struct alignas(16) Observation {
    float2 pixel, depth_pixel, gradient;
    float inverse_depth, scale_px;
};
static_assert(sizeof(Observation) == 32);

DEVICE Keypoint correct_keypoint(const Pinhole& camera, const float* depths_m, const Correction& correction,
                                 Keypoint keypoint, Observation& observation) {
    const float3 in_colour = keypoint.point(zoomed(camera, correction.colour_zoom));
    const float3 in_depth = correction.depth_from_camera.apply(in_colour);
    const float2 expected = zoomed(camera, correction.depth_zoom).project(in_depth);
    const auto nearest = [](float at, int len) { return int(clampf(at + 0.5f, GRADIENT_REACH, len - 1 - GRADIENT_REACH)); };
    const int column = nearest(expected.x, camera.width), row = nearest(expected.y, camera.height);
    const float* at = depths_m + row * camera.width + column;
    const int step = GRADIENT_REACH * camera.width;
    const float found_m = at[0], around_m[4] = {at[-GRADIENT_REACH], at[GRADIENT_REACH], at[-step], at[step]};
    bool is_smooth = fmaxf(fabsf(column - expected.x), fabsf(row - expected.y)) < GRADIENT_REACH;
    for (float depth_m : around_m) is_smooth &= fabsf(depth_m - found_m) < SURFACE_SHARE * found_m;
    const float scale = is_smooth ? 0.5f / GRADIENT_REACH : nanf("");
    observation = {
        {keypoint.x, keypoint.y},
        {float(column), float(row)},
        {(1.0f / around_m[1] - 1.0f / around_m[0]) * scale, (1.0f / around_m[3] - 1.0f / around_m[2]) * scale},
        1.0f / (found_m > 0.0f ? found_m : keypoint.depth_m),
        keypoint.scale_px,
    };

    const float depth_m = 1.0f / (observation.inverse_depth - correction.bias_at(camera, observation.depth_pixel));
    const float ahead_m = correction.depth_from_camera.m[2][3];
    const float stretch = (depth_m - ahead_m) / (in_depth.z - ahead_m);
    const float3 seen = in_colour * (stretch > 0.0f && depth_m < FAR_M ? stretch : 1.0f);
    const float3 at_middle_row = seen + correction.carried(camera, seen, keypoint.y);
    const float3 ideal = at_middle_row.z * MAX_STRETCH > seen.z ? at_middle_row : seen;
    const float2 pixel = camera.project(ideal);
    return {pixel.x, pixel.y, ideal.z, keypoint.scale_px};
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

// A point behind the camera lands outside the image.
DEVICE float2 projected(float3 point, const Pinhole& camera) {
    return point.z > 0.01f ? camera.project(point) : float2{-1.0f, -1.0f};
}

DEVICE Texel correct_texel(const Pinhole& camera, const Correction& correction, const Texel* texels, int index) {
    const float x = index % camera.width, y = index / camera.width;
    const float guess_m = texels[index].depth_m > 0.0f ? texels[index].depth_m : FAR_M;
    const float3 point = camera.unproject(x, y, guess_m);
    const float3 in_colour = point - correction.carried(camera, point, y);
    const float3 in_depth = correction.depth_from_camera.apply(in_colour);
    const float2 colour_pixel = projected(in_colour, zoomed(camera, correction.colour_zoom));
    const float2 depth_pixel = projected(in_depth, zoomed(camera, correction.depth_zoom));
    const Neighbours colour(camera, texels, colour_pixel.x, colour_pixel.y);
    const Neighbours depth(camera, texels, depth_pixel.x, depth_pixel.y);
    Texel moved = depth.nearest();
    const auto is_same_surface = [&](const Texel& corner) {
        return fabsf(corner.depth_m - moved.depth_m) < moved.depth_m * SURFACE_SHARE;
    };
    const bool is_smooth =
        is_same_surface(depth.a) && is_same_surface(depth.b) && is_same_surface(depth.c) && is_same_surface(depth.d);
    const float measured_m = is_smooth ? depth.bilinear(&Texel::depth_m) : moved.depth_m;

    const float ahead_m = correction.depth_from_camera.m[2][3];
    const float unbiased = 1.0f / (1.0f - measured_m * correction.bias_at(camera, depth_pixel)) - ahead_m / measured_m;
    const float stretch = colour.is_inside && depth.is_inside && measured_m > 0.0f
        ? clampf(unbiased * (guess_m / (in_depth.z - ahead_m)), 1.0f / MAX_STRETCH, MAX_STRETCH)
        : 0.0f;
    moved.free_mm = int(fminf(moved.free_mm * stretch, 65535.0f));
    moved.depth_m = measured_m * stretch;
    moved.intensity = colour.bilinear(&Texel::intensity);
    return moved;
}

// The first threads take the keypoints, which must also cross the bus to the host. Then each texel has a thread.
KERNEL correct(Grids grids, const __grid_constant__ Correction correction, FrameView from, FrameView to,
               const float* __restrict__ depth_m, Keypoint* host_keypoints, Observation* host_observations) {
    int index = thread_x();
    if (index < KEYPOINT_THREADS * from.count) {
        reinterpret_cast<uint4*>(to.descriptors)[index] = reinterpret_cast<const uint4*>(from.descriptors)[index];
        if (index < from.count) {
            Observation observation;
            const Keypoint moved = correct_keypoint(grids.full, depth_m, correction, from.keypoints[index], observation);
            to.keypoints[index] = host_keypoints[index] = moved;
            host_observations[index] = observation;
        }
        return;
    }
    index -= KEYPOINT_THREADS * from.count;
    const int dense_len = grids.dense.width * grids.dense.height;
    if (index < dense_len) {
        to.dense[index] = correct_texel(grids.dense, correction, from.dense, index);
    } else if (index -= dense_len; index < grids.thumbnail.width * grids.thumbnail.height) {
        to.thumbnail[index] = correct_texel(grids.thumbnail, correction, from.thumbnail, index);
    }
}
