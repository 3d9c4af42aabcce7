// Geometric verification: RANSAC, the Kabsch refit, and the dense comparison of thumbnails. Twin of
// src/vision/verify, which explains the gates and scores. `views` holds the source, then each pair's target.
#include "hash.cuh"
#include "pair.cuh"
#include "reduce.cuh"
#include "rigid_fit.cuh"

constexpr int HYPOTHESES = 128, REFITS = 2, DENSE_THREADS = 256;

struct VerifyParams {
    Grids grids;
    DepthNoise noise;
    float keypoint_px, gate_floor_m, gate_sigmas, gate_across_rad, dense_floor_m;
    int min_inliers;
};
static_assert(sizeof(VerifyParams) == 104);

struct MatchedPoint {
    float3 source, target;
    float along_precision, across_precision, max_score;

    DEVICE float closeness(const Rigid& target_from_source) const {
        const float3 moved = target_from_source.apply(source);
        const float depth_ratio = moved.z / target.z;
        const float x = moved.x - target.x * depth_ratio, y = moved.y - target.y * depth_ratio, z = moved.z - target.z;
        return 1.0f - (x * x + y * y) * across_precision - z * z * along_precision;
    }
    DEVICE float3 target_for_refit(const Rigid& target_from_source) const {
        const float depth_ratio = target_from_source.apply(source).z / target.z;
        return target * (depth_ratio + fminf(along_precision / across_precision, 1.0f) * (1.0f - depth_ratio));
    }
};

// An orthonormal frame attached to three points.
struct Triangle {
    float3 axes[3], centre;

    DEVICE Triangle(float3 a, float3 b, float3 c) {
        const auto unit = [](float3 v) { return v * (1.0f / sqrtf(dot(v, v))); };
        axes[0] = unit(b - a);
        axes[1] = unit(cross(b - a, c - a));
        axes[2] = cross(axes[0], axes[1]);
        centre = (a + b + c) * (1.0f / 3.0f);
    }
};

DEVICE float axis(float3 v, int index) { return index == 0 ? v.x : index == 1 ? v.y : v.z; }

// RANSAC's sample `number`: the transform that aligns the triangles of three matches.
DEVICE Rigid sample_hypothesis(const MatchedPoint* matched, int count, int number) {
    const auto corner = [&](int index) {
        const unsigned draw = hash(3 * number + index) >> 16;
        return matched[(draw * draw >> 16) * count >> 16];
    };
    const MatchedPoint a = corner(0), b = corner(1), c = corner(2);
    const Triangle from(a.source, b.source, c.source), to(a.target, b.target, c.target);
    Rigid rigid;
#pragma unroll
    for (int r = 0; r < 3; ++r) {
        const float3 row = from.axes[0] * axis(to.axes[0], r) + from.axes[1] * axis(to.axes[1], r) +
                           from.axes[2] * axis(to.axes[2], r);
        for (int c = 0; c < 3; ++c) rigid.m[r][c] = axis(row, c);
        rigid.m[r][3] = axis(to.centre, r) - dot(row, from.centre);
    }
    return rigid;
}

// The match with this thread's index, or zeros if there are fewer matches.
DEVICE MatchedPoint own_match(const VerifyParams& params, const FrameView& source, const FrameView& target,
                              const PairResult& result) {
    const Match pair = result.slots[threadIdx.x];
    MatchedPoint own = {};
    if (threadIdx.x >= result.sorted) return own;
    own.source = source.keypoints[pair.source].point(params.grids.full);
    own.target = target.keypoints[pair.target].point(params.grids.full);
    const float sigma_m = params.noise.depth_sigma_m(fmaxf(own.source.z, own.target.z));
    const float gate_m = params.gate_floor_m + params.gate_sigmas * sigma_m;
    const float across_m = (params.gate_across_rad + params.keypoint_px / params.grids.full.fx) * own.target.z;
    own.along_precision = 1.0f / (gate_m * gate_m);
    own.across_precision = 1.0f / (across_m * across_m);
    own.max_score = 32.0f - source.keypoint_odds[pair.source] - target.keypoint_odds[pair.target];
    return own;
}

struct Hypothesis {
    Rigid target_from_source;
    int score;
};
static_assert(sizeof(Hypothesis) == 52);

// The grid is (share of the hypotheses, pair), with 1, 2, 4 or 8 shares.
KERNEL __launch_bounds__(MAX_MATCHES) score_hypotheses(VerifyParams params, const FrameView* __restrict__ views,
                                                       const PairResult* results,
                                                       Hypothesis* __restrict__ hypotheses) {
    __shared__ MatchedPoint matched[MAX_MATCHES];
    const FrameView source = views[0], target = views[1 + blockIdx.y];
    await_earlier();
    const int count = results[blockIdx.y].sorted;
    matched[threadIdx.x] = own_match(params, source, target, results[blockIdx.y]);
    if (count < params.min_inliers) return;
    __syncthreads();
    const int threads_per_hypothesis = gridDim.x * (MAX_MATCHES / HYPOTHESES);
    const int number = thread_x() / threads_per_hypothesis, rank = thread_x() % threads_per_hypothesis;
    const Rigid candidate = sample_hypothesis(matched, count, number);
    int score = 0;
#pragma unroll 2
    for (int i = rank; i < count; i += threads_per_hypothesis) {
        const float closeness = matched[i].closeness(candidate);
        score += closeness > 0.0f ? int(closeness * closeness * closeness * matched[i].max_score) : 0;
    }
    for (int step = 1; step < threads_per_hypothesis; step *= 2) score += __shfl_xor_sync(FULL_WARP, score, step);
    if (rank == 0) hypotheses[blockIdx.y * HYPOTHESES + number] = {candidate, score};
}

// The weighted means of two clouds, and the covariance of `b` with `a`.
struct Moments {
    static constexpr int SUMS = 16;
    double mean_a[3], mean_b[3], covariance[3][3];

    // The whole block calls this, with a barrier between two calls. The first warp can then read `totals`.
    DEVICE static void add_up(float3 a, float3 b, double weight, double (&totals)[SUMS]) {
        double sums[SUMS] = {weight};
#pragma unroll
        for (int r = 0; r < 3; ++r) {
            sums[1 + r] = weight * axis(a, r);
            sums[4 + r] = weight * axis(b, r);
            for (int c = 0; c < 3; ++c) sums[7 + 3 * r + c] = sums[4 + r] * axis(a, c);
        }
        const double total = block_totals<MAX_MATCHES>(sums);
        if (threadIdx.x < SUMS) totals[threadIdx.x] = total;
        __syncwarp();
    }

    DEVICE explicit Moments(const double (&sums)[SUMS]) {
        const double scale = 1.0 / sums[0];
        for (int r = 0; r < 3; ++r) mean_a[r] = sums[1 + r] * scale, mean_b[r] = sums[4 + r] * scale;
        for (int r = 0; r < 3; ++r) {
            for (int c = 0; c < 3; ++c) covariance[r][c] = sums[7 + 3 * r + c] * scale - mean_b[r] * mean_a[c];
        }
    }
};

// A block for each pair, and a thread for each match. Each round but the last refits the best hypothesis to
// its inliers by Kabsch. The last measures the spread of the inliers in both frames.
KERNEL __launch_bounds__(MAX_MATCHES) refit_best(VerifyParams params, const FrameView* __restrict__ views,
                                                 const Hypothesis* hypotheses, PairResult* results) {
    __shared__ int winners[HYPOTHESES / 32];
    __shared__ Rigid best;
    __shared__ double totals[2][Moments::SUMS];
    // Each SVD is warm-started from the right singular vectors of the one before.
    __shared__ double axes[3][3];
    // The two largest singular values of the cross-covariance, the source cloud and the target cloud.
    __shared__ double spreads[3][2];
    PairResult& result = results[blockIdx.x];
    const int thread = threadIdx.x, count = result.sorted;
    const MatchedPoint own = own_match(params, views[0], views[1 + blockIdx.x], result);
    await_earlier();
    const Hypothesis candidate = hypotheses[blockIdx.x * HYPOTHESES + thread % HYPOTHESES];
    if (thread < DENSE_SUMS) result.dense[thread] = 0;
    if (thread == 0) result.rigid = {};
    if (count < params.min_inliers) return;

    const int key = candidate.score * HYPOTHESES + (HYPOTHESES - 1 - thread), highest = warp_max(key);
    if (thread < HYPOTHESES && key == highest) winners[thread / 32] = key;
    if (thread < 9) axes[thread / 3][thread % 3] = thread / 3 == thread % 3;
    __syncthreads();
    if (thread < HYPOTHESES && key == max(max(winners[0], winners[1]), max(winners[2], winners[3]))) {
        best = candidate.target_from_source;
    }
    __syncthreads();

    int inliers;
#pragma unroll 1
    for (int round = 0; round <= REFITS; ++round) {
        const float closeness = own.closeness(best);
        const bool inlier = thread < count && closeness > 0.0f, last = round == REFITS;
        inliers = __syncthreads_count(inlier);
        if (inliers < 3) return;
        const float3 partner = last ? own.source : inlier ? own.target_for_refit(best) : float3{};
        Moments::add_up(own.source, partner,
                        !inlier ? 0.0f : last ? 1.0f : own.across_precision * (closeness * closeness), totals[0]);
        if (last) {
            if (thread < count) result.slots[thread].inlier = inlier;
            __syncthreads();
            Moments::add_up(own.target, own.target, inlier, totals[1]);
        }
        if (thread <= last) {
            const Moments moments(totals[thread]);
            const Svd svd(moments.covariance, axes);
            spreads[last + thread][0] = svd.values[0], spreads[last + thread][1] = svd.values[1];
#pragma unroll
            for (int r = 0; r < 3 && !last; ++r) {
                double translation = moments.mean_b[r];
                for (int c = 0; c < 3; ++c) {
                    best.m[r][c] = svd.rotation(r, c);
                    translation -= svd.rotation(r, c) * moments.mean_a[c];
                    axes[r][c] = svd.right[r][c];
                }
                best.m[r][3] = translation;
            }
        }
        __syncthreads();
    }
    if (thread == 0) {
        const auto ratio = [&](int i) { return spreads[i][0] / fmax(spreads[i][1], 1e-12); };
        const auto area_m2 = [&](int i) { return 12.0 * sqrt(spreads[i][0] * spreads[i][1]); };
        result.rigid =
            {best, inliers, float(fmax(fmax(ratio(0), ratio(1)), ratio(2))), float(fmax(area_m2(1), area_m2(2)))};
    }
}

// Warps each thumbnail into the other. The grid is (part of the thumbnail, pair, direction).
KERNEL verify_dense(VerifyParams params, const FrameView* __restrict__ views, PairResult* results) {
    PairResult& result = results[blockIdx.y];
    const bool swapped = blockIdx.z;
    const FrameView from = views[swapped ? 1 + blockIdx.y : 0], to = views[swapped ? 0 : 1 + blockIdx.y];
    await_earlier();
    if (result.rigid.inliers < params.min_inliers) return;
    const Rigid to_from_from = swapped ? result.rigid.target_from_source.inverse() : result.rigid.target_from_source;
    const Pinhole camera = params.grids.thumbnail;
    const auto moving = [&](const FrameView& view, int x, int y) {
        return view.pixel_odds[2 * (y * params.grids.dense.width + x)] > 0;
    };

    unsigned sums[DENSE_SUMS] = {};
    for (int at = thread_x(); at < camera.width * camera.height; at += gridDim.x * DENSE_THREADS) {
        const int x = at % camera.width, y = at / camera.width;
        const Texel own = from.thumbnail[at];
        if ((own.depth_m <= 0.0f) | moving(from, x, y)) continue;
        const float3 point = to_from_from.apply(camera.unproject(x, y, own.depth_m));
        int2 pixel;
        if (!camera.nearest_pixel(point, 0, pixel)) {
            sums[TESTED] += 1;
            continue;
        }
        const Texel other = to.thumbnail[pixel.y * camera.width + pixel.x];
        if ((other.depth_m <= 0.0f) | moving(to, pixel.x, pixel.y)) continue;
        sums[TESTED] += 1;
        const float gate_m = params.dense_floor_m + params.gate_sigmas * params.noise.depth_sigma_m(point.z);
        const bool is_within_gate = fabsf(point.z - other.depth_m) <= gate_m;
        if (is_within_gate && dot(to_from_from.rotate(own.normal()), other.normal()) >= 0.0f) {
            const unsigned source = (swapped ? other : own).intensity, target = (swapped ? own : other).intensity;
            sums[AGREEING] += 1;
            sums[SOURCE] += source;
            sums[TARGET] += target;
            sums[SOURCE_SQUARED] += source * source;
            sums[TARGET_SQUARED] += target * target;
            sums[PRODUCT] += source * target;
        } else if (is_within_gate || point.z + gate_m < other.free_mm * 0.001f) {
            sums[CONFLICTING] += 1;
        }
    }
    const unsigned total = block_totals<DENSE_THREADS>(sums);
    if (threadIdx.x < DENSE_SUMS) atomicAdd(&result.dense[threadIdx.x], total);
}
