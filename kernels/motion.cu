// Motion segmentation from free space and scene flow. Twin of src/vision/motion/cpu.rs.
#include "cells.cuh"
#include "flow_vector.cuh"
#include "frame.cuh"

constexpr int MAX_REFERENCE_FRAMES = 16, SMOOTH_STEP = 2, REFERENCE_ROWS = 4;
constexpr float MAX_ODDS = 4.0f;

struct MotionParams {
    Pinhole dense, thumbnail;
    float settle_s, free_floor_m, free_sigmas, skew_s, memory, spread;
    float seen_through_odds, seen_still_odds, flow_moving_odds, flow_still_odds, at_rest_odds;
    int dense_level, flow_level, flow_width, flow_height;
};
static_assert(sizeof(MotionParams) == 108);

struct Earlier {
    FrameView view;
    Rigid earlier_from_frame;
    float age_s;
    int padding;
};
static_assert(sizeof(Earlier) == 112);

struct MotionJob {
    FrameView frame;
    Earlier carried;
    const FlowVector* flow;
    const int8_t* known;
    DepthNoise depth_noise;
    Cells at_rest;
    int reference_count;
    float angular_speed_rad_per_s;
    Earlier references[MAX_REFERENCE_FRAMES];
};
static_assert(sizeof(MotionJob) == 2120);

struct Counts {
    int moving_pixels, pixels_with_depth;
};

struct Summary {
    Counts counts;
    int8_t keypoints[MAX_KEYPOINTS];
};
static_assert(sizeof(Summary) == 2056);

DEVICE bool is_same_surface(float depth_m, float other_m) {
    return other_m > 0.0f && fabsf(other_m - depth_m) < 0.08f + 0.04f * depth_m;
}

DEVICE int clamped_index(const Pinhole& camera, int x, int y) {
    return clampi(y, 0, camera.height - 1) * camera.width + clampi(x, 0, camera.width - 1);
}

DEVICE float carried_odds(const Pinhole& camera, const FrameView& earlier, float3 point) {
    constexpr int SEARCH[9][2] = {{0, 0}, {-3, 0}, {3, 0}, {0, -3}, {0, 3}, {-7, 0}, {7, 0}, {-12, 0}, {12, 0}};
    int2 pixel;
    if (!earlier.dense || !camera.nearest_pixel(point, 0, pixel)) return 0.0f;
    // The search runs backwards and without a branch, so that all loads are in flight at once.
    int odds = 0;
#pragma unroll
    for (int k = 8; k >= 0; --k) {
        const int at = clamped_index(camera, pixel.x + SEARCH[k][0], pixel.y + SEARCH[k][1]);
        const int there = earlier.pixel_odds[at];
        odds = is_same_surface(point.z, earlier.dense[at].depth_m) ? there : odds;
    }
    return odds == IGNORED ? 0.0f : odds * (1.0f / ODDS_SCALE);
}

// The results of testing a point against the reference frames, with one bit for each frame: it saw free
// space there, it saw the same static surface, or it saw that surface at least `settle_s` ago.
struct FreeSpaceTests {
    unsigned free_bits, static_bits, long_static_bits;

    DEVICE void test(const MotionParams& params, const MotionJob* job, int index, float3 point) {
        const Pinhole& camera = params.thumbnail;
        const Earlier& reference = job->references[index];
        const float3 in_reference = reference.earlier_from_frame.apply(point);
        int2 pixel;
        const bool sees = camera.nearest_pixel(in_reference, 1, pixel) & (index < job->reference_count);
        const Texel texel = sees ? reference.view.thumbnail[pixel.y * camera.width + pixel.x] : Texel{};
        const int odds = sees ? reference.view.pixel_odds[2 * (pixel.y * params.dense.width + pixel.x)] : 0;
        const float sigma_m = job->depth_noise.depth_sigma_m(in_reference.z);
        const float gate_m = params.free_floor_m + params.free_sigmas * sigma_m +
                             params.skew_s * job->angular_speed_rad_per_s * in_reference.z;
        const bool same_depth = sees & (fabsf(in_reference.z - texel.depth_m) < 0.5f * gate_m);
        free_bits |= (sees & (in_reference.z + gate_m < texel.free_mm * 0.001f)) << index;
        static_bits |= (same_depth & (odds <= 0)) << index;
        long_static_bits |= (same_depth & (reference.age_s >= params.settle_s)) << index;
    }

    // A frame that saw the surface long ago counts as four that saw it static, and overrules all older frames.
    DEVICE float odds(const MotionParams& params) const {
        const int free_count = __popc(free_bits >> (32 - __clz(long_static_bits)));
        if (free_count == 0) {
            return -params.seen_still_odds * 0.25f * (long_static_bits ? 4 : min(__popc(static_bits), 4));
        }
        return free_count == 1 ? params.seen_through_odds * 0.25f : params.seen_through_odds;
    }
};

// `unsmoothed` gets each pixel's odds and depth. Also clears the counts for `smooth_odds`. A block has 32 pixels:
// its first rows of threads share the reference frames, and the last follows the flow and carries the odds.
KERNEL __launch_bounds__(32 * (REFERENCE_ROWS + 1)) fuse_evidence(MotionParams params, const MotionJob* uploaded,
                               float2* __restrict__ unsmoothed, Counts* counts) {
    __shared__ MotionJob job;
    __shared__ FreeSpaceTests of_row[REFERENCE_ROWS][32];
    await_earlier();
    for (int i = threadIdx.y * 32 + threadIdx.x; i < sizeof(MotionJob) / 8; i += 32 * (REFERENCE_ROWS + 1)) {
        reinterpret_cast<uint64_t*>(&job)[i] = reinterpret_cast<const uint64_t*>(uploaded)[i];
    }
    const Pinhole& camera = params.dense;
    const int at = thread_x(), x = at % camera.width, y = at / camera.width;
    const int known = y < camera.height && uploaded->known ? uploaded->known[at] : 0;
    const float depth_m = y < camera.height && known != IGNORED ? uploaded->frame.dense[at].depth_m : 0.0f;
    const float3 point = camera.unproject(x, y, depth_m);
    __syncthreads();
    float of_flow = 0.0f, carried = 0.0f;
    if (threadIdx.y < REFERENCE_ROWS) {
        FreeSpaceTests own = {};
#pragma unroll
        for (int first = 0; first < MAX_REFERENCE_FRAMES; first += REFERENCE_ROWS) {
            own.test(params, &job, first + threadIdx.y, point);
        }
        of_row[threadIdx.y][threadIdx.x] = own;
    } else if (depth_m > 0.0f) {
        float3 before = job.carried.earlier_from_frame.apply(point);
        if (job.flow) {
            const auto scaled = [&](int index, int len) {
                return min(index << params.dense_level >> params.flow_level, len - 1);
            };
            const FlowVector vector =
                job.flow[scaled(y, params.flow_height) * params.flow_width + scaled(x, params.flow_width)];
            if (vector.moving > 0.5f) {
                of_flow = params.flow_moving_odds * (2.0f * vector.moving - 1.0f);
                before = before + vector.residual_m;
            } else if (vector.moving >= 0.0f) {
                of_flow = params.flow_still_odds * (2.0f * vector.moving - 1.0f);
            }
        }
        carried = carried_odds(camera, job.carried.view, before);
    }
    __syncthreads();
    if (threadIdx.y < REFERENCE_ROWS || y >= camera.height) return;
    if (at == 0) *counts = {};
    FreeSpaceTests all = {};
    for (const auto& row : of_row) {
        all.free_bits |= row[threadIdx.x].free_bits;
        all.static_bits |= row[threadIdx.x].static_bits;
        all.long_static_bits |= row[threadIdx.x].long_static_bits;
    }
    const float sum = all.odds(params) + of_flow + params.memory * carried + known * (1.0f / ODDS_SCALE);
    const unsigned is_at_rest = job.at_rest.hold(x, y, camera);
    const float odds = clampf(sum - is_at_rest * params.at_rest_odds, -MAX_ODDS, MAX_ODDS);
    unsmoothed[at] = {depth_m > 0.0f ? odds : 0.0f, depth_m};
}

KERNEL smooth_odds(MotionParams params, const MotionJob* __restrict__ job, const float2* unsmoothed, Counts* counts) {
    const Pinhole& camera = params.dense;
    const int x = thread_x(), y = thread_y();
    const bool inside = x < camera.width && y < camera.height;
    int8_t* pixel_odds = job->frame.pixel_odds;
    const bool is_ignored = inside && job->known && job->known[y * camera.width + x] == IGNORED;
    await_earlier();
    const float centre = inside ? unsmoothed[y * camera.width + x].y : 0.0f;
    float sum = 0.0f, count = 0.0f;
#pragma unroll
    for (int tap = 0; tap < 25; ++tap) {
        const int u = x + (tap % 5 - 2) * SMOOTH_STEP, v = y + (tap / 5 - 2) * SMOOTH_STEP;
        const float2 other =
            unsigned(u) < camera.width && unsigned(v) < camera.height ? unsmoothed[v * camera.width + u] : float2{};
        const float weight = is_same_surface(centre, other.y) ? 1.0f + params.spread * fabsf(other.x) : 0.0f;
        sum += weight * other.x;
        count += weight;
    }
    const int odds = centre > 0.0f ? int(floorf(sum / count * ODDS_SCALE)) : 0;
    if (inside) pixel_odds[y * camera.width + x] = is_ignored ? IGNORED : odds;
    const int moving = __syncthreads_count(odds > 0), with_depth = __syncthreads_count(centre > 0.0f);
    if (threadIdx.x == 0 && threadIdx.y == 0) {
        atomicAdd(&counts->moving_pixels, moving);
        atomicAdd(&counts->pixels_with_depth, with_depth);
    }
}

// Gives each keypoint the highest log-odds of the 3x3 pixels around it. `summary` is in host memory.
KERNEL mark_keypoints(MotionParams params, const MotionJob* __restrict__ job, const Counts* counts, Summary* summary) {
    const int index = thread_x();
    const FrameView frame = job->frame;
    const Keypoint keypoint = index < frame.count ? frame.keypoints[index] : Keypoint{};
    await_earlier();
    if (index == MAX_KEYPOINTS - 1) summary->counts = *counts;
    if (index >= frame.count) return;
    const int x = keypoint.x / (1 << params.dense_level) + 0.5f, y = keypoint.y / (1 << params.dense_level) + 0.5f;
    int odds = -128;
    for (int tap = 0; tap < 9; ++tap) {
        odds = max(odds, frame.pixel_odds[clamped_index(params.dense, x + tap % 3 - 1, y + tap / 3 - 1)]);
    }
    frame.keypoint_odds[index] = summary->keypoints[index] = odds;
}
