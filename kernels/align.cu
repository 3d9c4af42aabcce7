// Gauss-Newton over reprojection, point-to-plane ICP and photometric residuals. Twin of src/vision/align,
// whose mod.rs has the cost function.
#include "pair.cuh"
#include "reduce.cuh"

constexpr int THREADS = 256, MATCH_PARTS = MAX_MATCHES / THREADS, MAX_PARTS = 82, MAX_ITERATIONS = 40;
constexpr int GRADIENT = 21, OVERLAPPING = 27, INLIERS = 28, SOURCE_INTENSITY = 29, TARGET_INTENSITY = 30;
constexpr int NOISE = 31, SUMS = 32;
constexpr float MIN_SQUARED_GRADIENT = 4.0f;
constexpr double DAMPING = 100.0;

struct AlignParams {
    Grids grids;
    DepthNoise noise;
    float keypoint_px, max_gap_m, intensity_sigma, geometric_weight, photometric_weight;

    // The variance by which a depth is an outlier: that of the `learnt` noise, and of the assumed one.
    DEVICE float gate_variance(DepthNoise learnt, float depth_m) const {
        const float own = learnt.depth_sigma_m(depth_m), assumed = noise.depth_sigma_m(depth_m);
        return own * own + assumed * assumed;
    }
};
static_assert(sizeof(AlignParams) == 100);

struct Iteration {
    int coarse;
    float inverse_squared_scale;
};
static_assert(sizeof(Iteration) == 8);

struct Correspondence {
    Keypoint source, target;
};

// What one iteration hands to the next.
struct Estimate {
    Rigid target_from_source;
    float gain;
};
static_assert(sizeof(Estimate) == 52);

struct AlignJob {
    FrameView source, target;
    Estimate start;
    float dense_weight;
    int count;
    DepthNoise depth_noise;
    float light;
    int padding[2];
    Correspondence correspondences[MAX_MATCHES];
};
static_assert(sizeof(AlignJob) == 16576);

DEVICE constexpr int upper(int r, int c) { return r * (11 - r) / 2 + c; }

struct Sums {
    float values[SUMS];

    // `point_jacobian` is the residual's derivative with respect to `point`, which is in the target's frame.
    DEVICE void add(float3 point, float3 point_jacobian, float residual, float weight) {
        const float3 rotation = cross(point, point_jacobian);
        const float jacobian[6] =
            {point_jacobian.x, point_jacobian.y, point_jacobian.z, rotation.x, rotation.y, rotation.z};
#pragma unroll
        for (int r = 0; r < 6; ++r) {
            const float weighted = weight * jacobian[r];
#pragma unroll
            for (int c = r; c < 6; ++c) values[upper(r, c)] += weighted * jacobian[c];
            values[GRADIENT + r] += weighted * residual;
        }
    }
};

struct Alignment {
    Rigid target_from_source, linearised_at;
    float gain, dense_weight;
    Sums sparse, dense;
};
static_assert(sizeof(Alignment) == 360);

// The reprojection and depth residuals of one match.
DEVICE void add_match(const AlignParams& params, Iteration iteration, const Rigid& target_from_source,
                      DepthNoise learnt, Correspondence pair, Sums& sums) {
    const Pinhole& camera = params.grids.full;
    const Keypoint source = pair.source, target = pair.target;
    const float3 point = target_from_source.apply(source.point(camera));
    if (!(point.z > 0.01f)) return;
    const float inverse_z = 1.0f / point.z;
    const float2 projected = camera.project(point);
    const float3 error = {projected.x - target.x, projected.y - target.y, point.z - target.depth_m};
    const float scale_variance =
        2.0f + (source.scale_px * source.scale_px + target.scale_px * target.scale_px) * (1.0f / 9.0f);
    const float pixel_precision = 1.0f / (params.keypoint_px * params.keypoint_px * scale_variance);
    const float depth_precision =
        1.0f / (params.gate_variance(learnt, source.depth_m) + params.gate_variance(learnt, target.depth_m));
    const float reprojection = (error.x * error.x + error.y * error.y) * pixel_precision;
    const float scaled_error = (reprojection + error.z * error.z * depth_precision) * iteration.inverse_squared_scale;
    const float robust_weight = 1.0f / (1.0f + scaled_error), u = camera.fx * inverse_z, v = camera.fy * inverse_z;
    sums.add(point, {u, 0.0f, -u * point.x * inverse_z}, error.x, robust_weight * pixel_precision);
    sums.add(point, {0.0f, v, -v * point.y * inverse_z}, error.y, robust_weight * pixel_precision);
    sums.add(point, {0.0f, 0.0f, 1.0f}, error.z, robust_weight * depth_precision);
    sums.values[OVERLAPPING] += robust_weight;
    sums.values[NOISE] += robust_weight * reprojection;
    sums.values[INLIERS] += robust_weight > 0.5f;
}

// The point-to-plane and photometric residuals of the source's pixel `at`, by projective data association.
DEVICE void add_pixel(const AlignParams& params, Iteration iteration, const Pinhole& camera, const FrameView& source,
                      const FrameView& target, const Rigid& target_from_source, float gain, float dense_weight,
                      DepthNoise learnt, float light, int at, Sums& sums) {
    const auto moving = [&](const FrameView& view, int x, int y) {
        return view.pixel_odds[(y * params.grids.dense.width + x) << iteration.coarse] > 0;
    };
    const int x = at % camera.width, y = at / camera.width;
    const Texel own = (iteration.coarse ? source.thumbnail : source.dense)[at];
    if (moving(source, x, y) | own.depth_m <= 0.0f) return;
    const float3 point = target_from_source.apply(camera.unproject(x, y, own.depth_m));
    const float2 projected = camera.project(point);
    if (!(projected.x >= 0.0f && projected.y >= 0.0f && projected.x < camera.width - 1 &&
          projected.y < camera.height - 1 && point.z > 0.01f)) {
        return;
    }
    const int u = projected.x, v = projected.y;
    const Texel* patch = (iteration.coarse ? target.thumbnail : target.dense) + v * camera.width + u;
    const Texel corners[4] = {patch[0], patch[1], patch[camera.width], patch[camera.width + 1]};
    const bool target_moves = moving(target, u, v);
    const float right = projected.x - u, down = projected.y - v;
    // The interpolated value, and its derivatives along x and y.
    const auto bilinear = [&](float Texel::*field) {
        const float above = corners[1].*field - corners[0].*field, below = corners[3].*field - corners[2].*field;
        const float top = corners[0].*field + right * above, bottom = corners[2].*field + right * below;
        return float3{top + down * (bottom - top), above + down * (below - above), bottom - top};
    };
    const float depth_m = bilinear(&Texel::depth_m).x;
    const auto is_same_surface = [&](int corner) { return fabsf(corners[corner].depth_m - depth_m) < 0.05f * depth_m; };
    if (target_moves | !(is_same_surface(0) & is_same_surface(1) & is_same_surface(2) & is_same_surface(3))) return;
    sums.values[OVERLAPPING] += 1.0f;
    const float sigma_m = params.noise.depth_sigma_m(point.z);
    if (!(fabsf(point.z - depth_m) < params.max_gap_m + 3.0f * sigma_m)) return;

    const float term_weight = dense_weight * (iteration.coarse ? 4.0f : 1.0f), inverse_z = 1.0f / point.z;
    const float3 normal = target_from_source.rotate(own.normal());
    const float distance_m = dot(normal, point) * (1.0f - depth_m * inverse_z);
    float precision = 0.5f / params.gate_variance(learnt, point.z);
    const float robust_weight = 1.0f / (1.0f + distance_m * distance_m * precision * iteration.inverse_squared_scale);
    const float learnt_m = learnt.depth_sigma_m(point.z);
    float weight = term_weight * params.geometric_weight * robust_weight * (0.5f / (learnt_m * learnt_m));
    sums.add(point, normal, distance_m, weight);
    const float cosine = dot(normal, corners[0].normal());
    sums.values[NOISE] += cosine > 0.5f ? weight * 0.5f * (1.0f - cosine) : 0.0f;

    const float3 intensity = bilinear(&Texel::intensity);
    const float squared_gradient = intensity.y * intensity.y + intensity.z * intensity.z;
    const float intensity_error = intensity.x - gain * own.intensity;
    precision = light / (params.intensity_sigma * params.intensity_sigma + 0.01f * squared_gradient);
    const float intensity_robust_weight =
        1.0f / (1.0f + intensity_error * intensity_error * precision * iteration.inverse_squared_scale);
    weight = squared_gradient > MIN_SQUARED_GRADIENT
        ? term_weight * params.photometric_weight * intensity_robust_weight * precision
        : 0.0f;
    const float by_x = intensity.y * camera.fx * inverse_z, by_y = intensity.z * camera.fy * inverse_z;
    sums.add(point, {by_x, by_y, -(by_x * point.x + by_y * point.y) * inverse_z}, intensity_error, weight);

    sums.values[INLIERS] += robust_weight > 0.5f && intensity_robust_weight > 0.2f;
    sums.values[SOURCE_INTENSITY] += robust_weight * own.intensity;
    sums.values[TARGET_INTENSITY] += robust_weight * intensity.x;
}

// Solves the damped normal equations by Gauss-Jordan elimination, with one row in each lane. The whole warp
// calls this. Returns false if they are not positive definite.
DEVICE bool solve(const double* sums, float (&twist)[6]) {
    const int r = min(threadIdx.x, 5);
    double row[7], inverse_pivot = 0.0;
#pragma unroll
    for (int c = 0; c < 6; ++c) row[c] = sums[upper(min(r, c), max(r, c))] + (r == c ? DAMPING : 0.0);
    row[6] = -sums[GRADIENT + r];
    bool definite = true;
#pragma unroll
    for (int k = 0; k < 6; ++k) {
        const double pivot = __shfl_sync(FULL_WARP, row[k], k), inverse = 1.0 / pivot;
        const double factor = r == k ? 0.0 : -row[k] * inverse;
        definite &= pivot > 0.0;
        if (r == k) inverse_pivot = inverse;
#pragma unroll
        for (int c = k + 1; c < 7; ++c) row[c] = fma(factor, __shfl_sync(FULL_WARP, row[c], k), row[c]);
    }
    const float own = row[6] * inverse_pivot;
#pragma unroll
    for (int k = 0; k < 6; ++k) twist[k] = __shfl_sync(FULL_WARP, own, k);
    return definite;
}

// `exp(twist) * pose`, by Rodrigues' formula.
DEVICE Rigid apply_twist(const float (&twist)[6], const Rigid& pose) {
    const float3 rotation = {twist[3], twist[4], twist[5]};
    const float half = 0.5f * sqrtf(dot(rotation, rotation));
    float sine, cosine;
    sincospif(half * 0.318309886f, &sine, &cosine);
    const float sinc = half > 1e-6f ? sine / half : 1.0f, first = sinc * cosine, second = 0.5f * sinc * sinc;
    Rigid out;
    for (int c = 0; c < 4; ++c) {
        const float3 column = {pose.m[0][c], pose.m[1][c], pose.m[2][c]}, tangent = cross(rotation, column);
        const float3 rotated = column + (tangent * first + cross(rotation, tangent) * second);
        out.m[0][c] = rotated.x, out.m[1][c] = rotated.y, out.m[2][c] = rotated.z;
    }
    for (int r = 0; r < 3; ++r) out.m[r][3] += twist[r];
    return out;
}

// The sums of one iteration, and the state that follows from them. It lives in shared memory.
struct GaussNewtonStep {
    Sums sparse, dense;
    double both[SUMS];
    Rigid linearised_at;
    Estimate state;

    // The first warp calls this, each lane with its own sum.
    DEVICE void take(float of_matches, float of_pixels, const Rigid pose) {
        sparse.values[threadIdx.x] = of_matches, dense.values[threadIdx.x] = of_pixels;
        both[threadIdx.x] = double(of_matches) + of_pixels;
        __syncwarp();
        float twist[6];
        const bool solved = solve(both, twist);
        if (threadIdx.x > 0) return;
        linearised_at = pose;
        state.gain = (float(both[TARGET_INTENSITY]) + 100.0f) / (float(both[SOURCE_INTENSITY]) + 100.0f);
        state.target_from_source = solved ? apply_twist(twist, pose) : pose;
    }

    DEVICE void report(float dense_weight, Alignment& out) const {
        if (threadIdx.x < SUMS) {
            out.sparse.values[threadIdx.x] = sparse.values[threadIdx.x];
            out.dense.values[threadIdx.x] = dense.values[threadIdx.x];
        }
        if (threadIdx.x < 12) {
            const int r = threadIdx.x / 4, c = threadIdx.x % 4;
            out.target_from_source.m[r][c] = state.target_from_source.m[r][c];
            out.linearised_at.m[r][c] = linearised_at.m[r][c];
        }
        if (threadIdx.x == 0) out.gain = state.gain, out.dense_weight = dense_weight;
    }
};

// One iteration's partial sums for one pair: the first parts are of its matches, and the others of its pixels.
struct Partial {
    Estimate state;
    Sums parts[MAX_PARTS];

    // The whole block calls this, and then a barrier. `count` parts were written, or only the matches' if not
    // `has_pixels`.
    DEVICE void reduce_and_solve(int count, bool has_pixels, GaussNewtonStep& step) const {
        constexpr int WARPS = THREADS / 32;
        static_assert(MATCH_PARTS == 2);
        __shared__ float of_warp[WARPS][SUMS];
        const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
        const float of_matches = parts[0].values[lane] + parts[1].values[lane];
        const Rigid pose = state.target_from_source;
        float sum = 0.0f;
#pragma unroll
        for (int first = MATCH_PARTS; first < MAX_PARTS; first += WARPS) {
            sum += first + warp < count ? parts[first + warp].values[lane] : 0.0f;
        }
        of_warp[warp][lane] = sum;
        __syncthreads();
        if (warp == 0) {
            for (int other = 1; other < WARPS; ++other) sum += of_warp[other][lane];
            step.take(of_matches, has_pixels ? sum : 0.0f, pose);
        }
    }
};
static_assert(sizeof(Partial) == 10548);

// One iteration, on a grid of (part, pair). Every block first solves for the step from the `previous_parts`
// of the iteration before, if there was one: repeating that in each block is faster than another launch.
KERNEL __launch_bounds__(THREADS, 3) linearise_part(AlignParams params, Iteration iteration, const AlignJob* jobs,
                                                    int previous_parts, const Partial* previous,
                                                    Partial* __restrict__ next) {
    __shared__ GaussNewtonStep step;
    __shared__ FrameView source, target;
    const AlignJob& job = jobs[blockIdx.y];
    if (previous_parts == 0) await_earlier();
    const float dense_weight = job.dense_weight, light = job.light;
    const DepthNoise learnt = job.depth_noise;
    const bool of_matches = blockIdx.x < MATCH_PARTS;
    if (!of_matches && !(dense_weight > 0.0f)) return;
    if (threadIdx.x == 32) source = job.source, target = job.target;
    if (previous_parts > 0) {
        await_earlier();
        previous[blockIdx.y].reduce_and_solve(previous_parts, dense_weight > 0.0f, step);
    } else if (threadIdx.x == 0) {
        step.state = job.start;
    }
    __syncthreads();
    const Estimate& state = step.state;
    if (thread_x() == 0) next[blockIdx.y].state = state;
    float total = 0.0f;
    if (of_matches) {
        Sums sums = {};
        if (thread_x() < job.count) {
            add_match(params, iteration, state.target_from_source, learnt, job.correspondences[thread_x()], sums);
        }
        total = warp_totals(sums.values);
    } else {
        const Pinhole camera = iteration.coarse ? params.grids.thumbnail : params.grids.dense;
        const int area = camera.width * camera.height;
        // Each round is summed at once, since there are no registers to carry 32 sums in.
        for (int first =
            (blockIdx.x - MATCH_PARTS) * THREADS; first < area; first += (gridDim.x - MATCH_PARTS) * THREADS) {
            Sums sums = {};
            if (const int at = first + threadIdx.x; at < area) {
                add_pixel(params, iteration, camera, source, target, state.target_from_source,
                          state.gain, dense_weight, learnt, light, at, sums);
            }
            total += warp_totals(sums.values);
        }
    }
    total = across_warps<THREADS, SUMS>(total);
    if (threadIdx.x < SUMS) next[blockIdx.y].parts[blockIdx.x].values[threadIdx.x] = total;
}

// Takes the last iteration's step and writes the result, with one block for each pair.
KERNEL __launch_bounds__(THREADS) solve_last_step(const AlignJob* __restrict__ jobs, int parts, const Partial* last,
                                                  Alignment* out) {
    __shared__ GaussNewtonStep step;
    const float dense_weight = jobs[blockIdx.x].dense_weight;
    await_earlier();
    last[blockIdx.x].reduce_and_solve(parts, dense_weight > 0.0f, step);
    __syncthreads();
    step.report(dense_weight, out[blockIdx.x]);
}

struct Scales {
    int count;
    float inverse_squared_scale[MAX_ITERATIONS];
};
static_assert(sizeof(Scales) == 164);

// All iterations of a pair without dense terms, in one block. It reads its job only once, so the job may be in
// host memory.
KERNEL __launch_bounds__(THREADS) align_sparse(AlignParams params, const __grid_constant__ Scales schedule,
                                               const AlignJob* __restrict__ jobs, Alignment* out) {
    __shared__ GaussNewtonStep step;
    __shared__ int count;
    __shared__ DepthNoise learnt;
    const AlignJob& job = jobs[blockIdx.x];
    Correspondence own[MATCH_PARTS];
    for (int part = 0; part < MATCH_PARTS; ++part) own[part] = job.correspondences[part * THREADS + threadIdx.x];
    if (threadIdx.x < 12) {
        step.state.target_from_source.m[threadIdx.x / 4][threadIdx.x % 4] =
            job.start.target_from_source.m[threadIdx.x / 4][threadIdx.x % 4];
    }
    if (threadIdx.x == 32) count = job.count, learnt = job.depth_noise;
    __syncthreads();
    for (int iteration = 0; iteration < schedule.count; ++iteration) {
        const Rigid pose = step.state.target_from_source;
        Sums sums = {};
#pragma unroll
        for (int part = 0; part < MATCH_PARTS; ++part) {
            if (part * THREADS + threadIdx.x < count) {
                add_match(params, {0, schedule.inverse_squared_scale[iteration]}, pose, learnt, own[part], sums);
            }
        }
        const float total = block_totals<THREADS>(sums.values);
        if (threadIdx.x < SUMS) step.take(total, 0.0f, pose);
        __syncthreads();
    }
    step.report(0.0f, out[blockIdx.x]);
}
