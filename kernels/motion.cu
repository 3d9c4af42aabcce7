// Twin of src/vision/motion/cpu.rs.
#include "flow_vector.cuh"
#include "frame.cuh"

constexpr int MAX_WITNESSES = 16, SMOOTH_STEP = 2;
constexpr float MAX_ODDS = 4.0f;

struct Model {
    Grids grids;
    int witnesses;
    float witness_interval_s, witness_span_s, settle_s, free_floor_m, free_sigmas;
    float skew_s, memory, spread;
    float seen_through_odds, seen_still_odds, flow_moving_odds, flow_still_odds;
    NoiseSettings noise;
    int dense_level, flow_level, flow_width, flow_height;
};

struct Earlier {
    View view;
    Rigid earlier_from_frame;
    float age_s;
    int padding;
};

struct Job {
    View frame;
    Earlier carried;
    const FlowVector* flow;
    int witness_count;
    float turn_rad_per_s;
    Earlier witnesses[MAX_WITNESSES];
};

struct Summary {
    int moving_pixels, pixels_with_depth;
    int8_t keypoints[MAX_KEYPOINTS];
};

DEVICE bool same_body(float depth_m, float other_m) {
    return other_m > 0.0f && fabsf(other_m - depth_m) < 0.08f + 0.04f * depth_m;
}

DEVICE int clamped_index(const Pinhole& camera, int x, int y) {
    return clampi(y, 0, camera.height - 1) * camera.width + clampi(x, 0, camera.width - 1);
}

DEVICE float carried_odds(const Pinhole& camera, const View& earlier, float3 point) {
    constexpr int SEARCH[9][2] = {{0, 0}, {-3, 0}, {3, 0}, {0, -3}, {0, 3}, {-7, 0}, {7, 0}, {-12, 0}, {12, 0}};
    int2 pixel;
    if (!earlier.dense || !camera.nearest_pixel(point, 0, pixel)) return 0.0f;
#pragma unroll
    for (int k = 0; k < 9; ++k) {
        const int at = clamped_index(camera, pixel.x + SEARCH[k][0], pixel.y + SEARCH[k][1]);
        if (same_body(point.z, earlier.dense[at].depth_m)) return earlier.pixel_odds[at] * (1.0f / ODDS_SCALE);
    }
    return 0.0f;
}

DEVICE float free_space_odds(const Model& model, const Job* job, float3 point) {
    const Pinhole& camera = model.grids.thumbnail;
    const float skew_rad = model.skew_s * job->turn_rad_per_s;
    int through = 0, still = 0;
    for (int index = 0; index < job->witness_count; ++index) {
        const Earlier& witness = job->witnesses[index];
        const float3 seen = witness.earlier_from_frame.apply(point);
        int2 pixel;
        if (!camera.nearest_pixel(seen, 1, pixel)) continue;
        const Texel texel = witness.view.thumbnail[pixel.y * camera.width + pixel.x];
        const float gate_m = model.free_floor_m + model.free_sigmas * model.noise.depth_sigma_m(seen.z) +
                             skew_rad * seen.z;
        const bool was_still = witness.view.pixel_odds[2 * (pixel.y * model.grids.dense.width + pixel.x)] <= 0;
        through += seen.z + gate_m < texel.free_mm * 0.001f;
        const bool stood = fabsf(seen.z - texel.depth_m) < 0.5f * gate_m;
        still += was_still & stood;
        if (stood && witness.age_s >= model.settle_s) through = 0, still = 4;
    }
    if (through == 0) return -model.seen_still_odds * 0.25f * min(still, 4);
    return through == 1 ? model.seen_through_odds * 0.25f : model.seen_through_odds;
}

// `rough` gets each pixel's odds and depth. Also clears the summary's counts for `smooth`.
KERNEL weigh(Model model, const Job* __restrict__ job, float2* __restrict__ rough, Summary* summary) {
    const Pinhole& camera = model.grids.dense;
    const int x = thread_x(), y = thread_y(), at = y * camera.width + x;
    if (x >= camera.width || y >= camera.height) return;
    if (at == 0) summary->moving_pixels = summary->pixels_with_depth = 0;
    const float depth_m = job->frame.dense[at].depth_m;
    if (depth_m <= 0.0f) {
        rough[at] = {0.0f, depth_m};
        return;
    }
    const float3 point = camera.unproject(x, y, depth_m);
    float sum = free_space_odds(model, job, point);
    float3 before = job->carried.earlier_from_frame.apply(point);
    if (job->flow) {
        const auto scaled = [&](int index, int len) { return min(index << model.dense_level >> model.flow_level, len - 1); };
        const FlowVector& vector = job->flow[scaled(y, model.flow_height) * model.flow_width + scaled(x, model.flow_width)];
        if (vector.moving > 0.5f) {
            sum += model.flow_moving_odds * (2.0f * vector.moving - 1.0f);
            before = before + vector.residual_m;
        } else if (vector.moving >= 0.0f) {
            sum += model.flow_still_odds * (2.0f * vector.moving - 1.0f);
        }
    }
    const float carried = carried_odds(camera, job->carried.view, before);
    rough[at] = {clampf(sum + model.memory * carried, -MAX_ODDS, MAX_ODDS), depth_m};
}

KERNEL smooth(Model model, const Job* __restrict__ job, const float2* __restrict__ rough, Summary* summary) {
    const Pinhole& camera = model.grids.dense;
    const int x = thread_x(), y = thread_y();
    const bool inside = x < camera.width && y < camera.height;
    const float centre = inside ? rough[y * camera.width + x].y : 0.0f;
    float sum = 0.0f, count = 0.0f;
#pragma unroll
    for (int tap = 0; tap < 25; ++tap) {
        const int u = x + (tap % 5 - 2) * SMOOTH_STEP, v = y + (tap / 5 - 2) * SMOOTH_STEP;
        const float2 other = unsigned(u) < camera.width && unsigned(v) < camera.height ? rough[v * camera.width + u] : float2{};
        const float weight = same_body(centre, other.y) ? 1.0f + model.spread * fabsf(other.x) : 0.0f;
        sum += weight * other.x;
        count += weight;
    }
    const int odds = centre > 0.0f ? int(floorf(sum / count * ODDS_SCALE)) : 0;
    if (inside) job->frame.pixel_odds[y * camera.width + x] = odds;
    const int moving = __syncthreads_count(odds > 0), with_depth = __syncthreads_count(centre > 0.0f);
    if (threadIdx.x == 0 && threadIdx.y == 0) {
        atomicAdd(&summary->moving_pixels, moving);
        atomicAdd(&summary->pixels_with_depth, with_depth);
    }
}

KERNEL mark_keypoints(Model model, const Job* __restrict__ job, Summary* summary) {
    const int index = thread_x();
    if (index >= job->frame.count) return;
    const Keypoint keypoint = job->frame.keypoints[index];
    const int x = keypoint.x / (1 << model.dense_level) + 0.5f, y = keypoint.y / (1 << model.dense_level) + 0.5f;
    int odds = -128;
    for (int tap = 0; tap < 9; ++tap) {
        odds = max(odds, job->frame.pixel_odds[clamped_index(model.grids.dense, x + tap % 3 - 1, y + tap / 3 - 1)]);
    }
    job->frame.keypoint_odds[index] = summary->keypoints[index] = odds;
}
