// Twin of src/vision/align: sums.rs, sparse.rs, dense.rs and cpu.rs, in that order.
#include "pair.cuh"

constexpr int PARTS = 33, THREADS = 256;
constexpr int GRADIENT = 21, OVERLAPPING = 27, FITTING = 28, SOURCE_INTENSITY = 29, TARGET_INTENSITY = 30;
constexpr int NOISE = 31, SUMS = 32;
constexpr float MIN_SQUARED_GRADIENT = 4.0f;
constexpr double DAMPING = 100.0;

struct Model {
    Grids grids;
    int coarse_iterations, fine_iterations;
    float cauchy_sigmas, max_gap_m, depth_range_m, intensity_sigma, geometric_weight, photometric_weight;
    NoiseSettings noise;

    DEVICE float depth_variance(float depth_m) const {
        const float sigma_m = noise.depth_sigma_m(depth_m), far = depth_m / depth_range_m;
        return sigma_m * sigma_m * (1.0f + (far * far) * (far * far));
    }
};

struct Pass {
    int coarse;
    float strictness;
};

struct Correspondence {
    Keypoint source, target;
};

struct Job {
    View source, target;
    int count, padding[3];
    Correspondence correspondences[MAX_MATCHES];
};

DEVICE constexpr int upper(int r, int c) { return r * (11 - r) / 2 + c; }

struct Sums {
    float values[SUMS];

    DEVICE void add(float3 point, float3 slope, float residual, float weight) {
        const float3 lever = cross(point, slope);
        const float jacobian[6] = {slope.x, slope.y, slope.z, lever.x, lever.y, lever.z};
#pragma unroll
        for (int r = 0; r < 6; ++r) {
            const float weighted = weight * jacobian[r];
#pragma unroll
            for (int c = r; c < 6; ++c) values[upper(r, c)] += weighted * jacobian[c];
            values[GRADIENT + r] += weighted * residual;
        }
    }

    // Lane i gets the warp's total of value i. Each round, lanes trade the half that they give up.
    DEVICE float warp_total() {
#pragma unroll
        for (int half = 16; half > 0; half /= 2) {
            const bool high = threadIdx.x & half;
#pragma unroll
            for (int i = 0; i < half; ++i) {
                const float kept = high ? values[i + half] : values[i], given = high ? values[i] : values[i + half];
                values[i] = kept + __shfl_xor_sync(FULL_WARP, given, half);
            }
        }
        return values[0];
    }
};

struct Alignment {
    Rigid target_from_source, linearised_at;
    float gain, dense_weight;
    Sums sparse, dense;
};

DEVICE void add_match(const Model& model, Pass pass, const Rigid& target_from_source, Correspondence pair, Sums& sums) {
    const Pinhole& camera = model.grids.full;
    const Keypoint source = pair.source, target = pair.target;
    const float3 point = target_from_source.apply(source.point(camera));
    if (!(point.z > 0.01f)) return;
    const float inverse_z = 1.0f / point.z;
    const float2 seen = camera.project(point);
    const float3 error = {seen.x - target.x, seen.y - target.y, point.z - target.depth_m};
    const float blur = 2.0f + (source.scale_px * source.scale_px + target.scale_px * target.scale_px) * (1.0f / 9.0f);
    const float across = 1.0f / (model.noise.keypoint_px * model.noise.keypoint_px * blur);
    const float along = 1.0f / (model.depth_variance(source.depth_m) + model.depth_variance(target.depth_m));
    const float reprojection = (error.x * error.x + error.y * error.y) * across;
    const float misfit = (reprojection + error.z * error.z * along) * pass.strictness;
    const float trust = 1.0f / (1.0f + misfit), u = camera.fx * inverse_z, v = camera.fy * inverse_z;
    sums.add(point, {u, 0.0f, -u * point.x * inverse_z}, error.x, trust * across);
    sums.add(point, {0.0f, v, -v * point.y * inverse_z}, error.y, trust * across);
    sums.add(point, {0.0f, 0.0f, 1.0f}, error.z, trust * along);
    sums.values[OVERLAPPING] += trust;
    sums.values[NOISE] += trust * reprojection;
    sums.values[FITTING] += trust > 0.5f;
}

DEVICE void add_pixel(const Model& model, Pass pass, const Pinhole& camera, const View& source, const View& target,
                      const Rigid& target_from_source, float gain, float dense_weight, int at, Sums& sums) {
    const auto moving = [&](const View& view, int x, int y) {
        return view.pixel_odds[(y * model.grids.dense.width + x) << pass.coarse] > 0;
    };
    const int x = at % camera.width, y = at / camera.width;
    const Texel own = (pass.coarse ? source.thumbnail : source.dense)[at];
    if (moving(source, x, y) | own.depth_m <= 0.0f) return;
    const float3 point = target_from_source.apply(camera.unproject(x, y, own.depth_m));
    const float2 seen = camera.project(point);
    if (!(seen.x >= 0.0f && seen.y >= 0.0f && seen.x < camera.width - 1 && seen.y < camera.height - 1 && point.z > 0.01f)) return;
    const int u = seen.x, v = seen.y;
    const Texel* patch = (pass.coarse ? target.thumbnail : target.dense) + v * camera.width + u;
    const Texel corners[4] = {patch[0], patch[1], patch[camera.width], patch[camera.width + 1]};
    if (moving(target, u, v)) return;
    const float right = seen.x - u, down = seen.y - v;
    // The value, and its slopes along x and y.
    const auto blend = [&](float Texel::*field) {
        const float above = corners[1].*field - corners[0].*field, below = corners[3].*field - corners[2].*field;
        const float top = corners[0].*field + right * above, bottom = corners[2].*field + right * below;
        return float3{top + down * (bottom - top), above + down * (below - above), bottom - top};
    };
    const float depth_m = blend(&Texel::depth_m).x;
    const auto level = [&](int corner) { return fabsf(corners[corner].depth_m - depth_m) < 0.05f * depth_m; };
    if (!(level(0) && level(1) && level(2) && level(3))) return;
    sums.values[OVERLAPPING] += 1.0f;
    const float sigma_m = model.noise.depth_sigma_m(point.z);
    if (!(fabsf(point.z - depth_m) < model.max_gap_m + 3.0f * sigma_m)) return;

    const float share = dense_weight * (pass.coarse ? 4.0f : 1.0f), inverse_z = 1.0f / point.z;
    const float3 normal = target_from_source.rotate(own.normal());
    const float distance_m = dot(normal, point) * (1.0f - depth_m * inverse_z);
    float precision = 0.5f / model.depth_variance(point.z);
    const float trust = 1.0f / (1.0f + distance_m * distance_m * precision * pass.strictness);
    float weight = share * model.geometric_weight * trust * precision;
    sums.add(point, normal, distance_m, weight);
    const float cosine = dot(normal, corners[0].normal());
    sums.values[NOISE] += cosine > 0.5f ? weight * 0.5f * (1.0f - cosine) : 0.0f;

    const float3 intensity = blend(&Texel::intensity);
    const float steepness = intensity.y * intensity.y + intensity.z * intensity.z;
    const float difference = intensity.x - gain * own.intensity;
    precision = 1.0f / (model.intensity_sigma * model.intensity_sigma + 0.01f * steepness);
    const float likeness = 1.0f / (1.0f + difference * difference * precision * pass.strictness);
    weight = steepness > MIN_SQUARED_GRADIENT ? share * model.photometric_weight * likeness * precision : 0.0f;
    const float by_x = intensity.y * camera.fx * inverse_z, by_y = intensity.z * camera.fy * inverse_z;
    sums.add(point, {by_x, by_y, -(by_x * point.x + by_y * point.y) * inverse_z}, difference, weight);

    sums.values[FITTING] += trust > 0.5f && likeness > 0.2f;
    sums.values[SOURCE_INTENSITY] += trust * own.intensity;
    sums.values[TARGET_INTENSITY] += trust * intensity.x;
}

// The grid is (part, pair). Part 0 sums the matches, and the others share the pixels.
KERNEL sum_part(Model model, Pass pass, const Job* __restrict__ jobs, const Alignment* __restrict__ states, Sums* __restrict__ parts) {
    __shared__ float of_warp[THREADS / 32][SUMS];
    const Job& job = jobs[blockIdx.y];
    const Rigid target_from_source = states[blockIdx.y].target_from_source;
    Sums sums = {};
    if (blockIdx.x == 0) {
        for (int i = threadIdx.x; i < job.count; i += THREADS) add_match(model, pass, target_from_source, job.correspondences[i], sums);
    } else if (const float dense_weight = states[blockIdx.y].dense_weight; dense_weight > 0.0f) {
        const Pinhole camera = pass.coarse ? model.grids.thumbnail : model.grids.dense;
        const View source = job.source, target = job.target;
        const float gain = states[blockIdx.y].gain;
        for (int at = thread_x() - THREADS; at < camera.width * camera.height; at += (PARTS - 1) * THREADS) {
            add_pixel(model, pass, camera, source, target, target_from_source, gain, dense_weight, at, sums);
        }
    }
    of_warp[threadIdx.x / 32][threadIdx.x % 32] = sums.warp_total();
    __syncthreads();
    if (threadIdx.x < SUMS) {
        float total = 0.0f;
        for (int warp = 0; warp < THREADS / 32; ++warp) total += of_warp[warp][threadIdx.x];
        parts[blockIdx.y * PARTS + blockIdx.x].values[threadIdx.x] = total;
    }
}

// Solves the damped normal equations by elimination. False if they are not positive definite.
DEVICE bool solve(const double* sums, double (&twist)[6]) {
    double rows[6][7], inverse_pivots[6];
#pragma unroll
    for (int r = 0; r < 6; ++r) {
#pragma unroll
        for (int c = r; c < 6; ++c) rows[r][c] = sums[upper(r, c)] + (r == c ? DAMPING : 0.0);
        rows[r][6] = -sums[GRADIENT + r];
    }
#pragma unroll
    for (int k = 0; k < 6; ++k) {
        if (!(rows[k][k] > 0.0)) return false;
        inverse_pivots[k] = 1.0 / rows[k][k];
#pragma unroll
        for (int r = k + 1; r < 6; ++r) {
#pragma unroll
            for (int c = r; c < 7; ++c) rows[r][c] -= rows[k][r] * inverse_pivots[k] * rows[k][c];
        }
    }
#pragma unroll
    for (int r = 5; r >= 0; --r) {
#pragma unroll
        for (int c = r + 1; c < 6; ++c) rows[r][6] -= rows[r][c] * twist[c];
        twist[r] = rows[r][6] * inverse_pivots[r];
    }
    return true;
}

// `exp(twist) * pose`, by Rodrigues' formula.
DEVICE Rigid nudge(const double (&twist)[6], const Rigid& pose) {
    const float3 turn = {float(twist[3]), float(twist[4]), float(twist[5])};
    const float half = 0.5f * sqrtf(dot(turn, turn)), sinc = half > 1e-6f ? sinf(half) / half : 1.0f;
    const float first = sinc * cosf(half), second = 0.5f * sinc * sinc;
    Rigid out;
    for (int c = 0; c < 4; ++c) {
        const float3 column = {pose.m[0][c], pose.m[1][c], pose.m[2][c]}, swept = cross(turn, column);
        const float3 turned = column + (swept * first + cross(turn, swept) * second);
        out.m[0][c] = turned.x, out.m[1][c] = turned.y, out.m[2][c] = turned.z;
    }
    for (int r = 0; r < 3; ++r) out.m[r][3] += float(twist[r]);
    return out;
}

// A warp for each pair.
KERNEL step(const Sums* __restrict__ parts, Alignment* states) {
    __shared__ double both[SUMS];
    Alignment& state = states[blockIdx.x];
    const Sums* own = parts + blockIdx.x * PARTS;
    const float sparse = own[0].values[threadIdx.x];
    float dense = 0.0f;
#pragma unroll
    for (int part = 1; part < PARTS; ++part) dense += own[part].values[threadIdx.x];
    state.sparse.values[threadIdx.x] = sparse;
    state.dense.values[threadIdx.x] = dense;
    both[threadIdx.x] = double(sparse) + dense;
    __syncthreads();
    if (threadIdx.x > 0) return;
    const Rigid pose = state.target_from_source;
    state.linearised_at = pose;
    double twist[6];
    if (solve(both, twist)) state.target_from_source = nudge(twist, pose);
    state.gain = (float(both[TARGET_INTENSITY]) + 100.0f) / (float(both[SOURCE_INTENSITY]) + 100.0f);
}
