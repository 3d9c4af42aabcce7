// Post-processing and sub-pixel refinement. Twin of src/vision/stereo/cpu/filter.rs and refine.rs.
#include "stereo.cuh"

constexpr float HOLE_PX = -1000.0f, STEP_PX = 1.0f / STEPS;

// The left-right check, and the median of what passes it.
KERNEL check_winners(SgmParams params, const uint16_t* winners, const uint32_t* right_best,
                     uint16_t* __restrict__ out) {
    await_earlier();
    const int x = thread_x(), y = thread_y();
    if (!params.holds(x, y)) return;
    const auto checked = [&](int i, int j) {
        const int at = params.nearest(x + i, y + j), steps = winners[at];
        const int winner = steps == HOLE ? 0 : (steps + STEPS / 2) / STEPS;
        return abs(int(right_best[at - winner] & 255) - winner) > params.left_right_px ? HOLE : steps;
    };
    int result = checked(0, 0);
    if (params.median) {
        int sorted[5] = {HOLE, HOLE, HOLE, HOLE, HOLE}, count = 0;
#pragma unroll
        for (int k = 0; k < 9; ++k) {
            int value = checked(k % 3 - 1, k / 3 - 1);
            count += value != HOLE;
#pragma unroll
            for (int& kept : sorted) {
                const int lesser = min(kept, value);
                value = max(kept, value), kept = lesser;
            }
        }
        if (result != HOLE || count >= 5) {
#pragma unroll
            for (int rank = 0; rank < 5; ++rank) result = count > 2 * rank ? sorted[rank] : result;
        }
    }
    out[y * params.width + x] = result;
}

// Regions are a union-find forest in `parents`, where pixel i is node i + 1 and a parent's index never
// exceeds its child's. Node 0 stands for all regions known to be large enough, which keeps trees shallow.
// The trees depend on the order of threads, but the regions do not.

DEVICE bool joined(const SgmParams& params, int a, int b) { return max(a, b) != HOLE && abs(a - b) <= params.speckle_step; }

DEVICE int root_of(volatile int* parents, int node) {
    while (node) {
        const int parent = parents[node];
        if (parent == node || parent == 0) return parent;
        const int next = parents[parent];
        if (next != parent) parents[node] = next;
        node = next;
    }
    return 0;
}

DEVICE void unite(int* parents, int a, int b) {
    while ((a = root_of(parents, a)) != (b = root_of(parents, b))) {
        if (atomicCAS(&parents[max(a, b)], max(a, b), min(a, b)) == max(a, b)) return;
    }
}

// One warp handles each row. It makes the first pixel of each run the parent of the others, and
// stores the run's length at its last pixel.
KERNEL find_runs(SgmParams params, const uint16_t* disparities, int* __restrict__ parents,
                 int* __restrict__ lengths, int* __restrict__ areas) {
    await_earlier();
    const int lane = threadIdx.x % 32, y = thread_x() / 32, row = y * params.width;
    if (y >= params.height) return;
    int carried = 0;
#pragma unroll 10
    for (int left = 0; left < params.width; left += 32) {
        const int x = left + lane;
        const auto at = [&](int column) { return unsigned(column) < params.width ? disparities[row + column] : HOLE; };
        const int before = at(x - 1), own = at(x), after = at(x + 1);
        const uint32_t starts = __ballot_sync(FULL_WARP, !joined(params, before, own));
        const uint32_t so_far = starts << (31 - lane);
        const int start = so_far ? x - __clz(so_far) : carried;
        carried = starts ? left + 31 - __clz(starts) : carried;
        if (x < params.width) {
            parents[row + x + 1] = row + start + 1, areas[row + x + 1] = 0;
            lengths[row + x] = own != HOLE && !joined(params, own, after) ? x - start + 1 : 0;
        }
    }
}

KERNEL join_runs(SgmParams params, const uint16_t* __restrict__ disparities, const int* lengths,
                 int* parents) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), at = y * params.width + x, up = at - params.width;
    if (!params.holds(x, y)) return;
    if (lengths[at] >= params.speckle_area_px) unite(parents, at + 1, 0);
    const auto linked = [&](int a, int b) { return joined(params, disparities[a], disparities[b]); };
    if (y == 0 || !linked(at, up)) return;
    // The union is skipped if the pixel to the left joins the same two runs.
    if (x == 0 || !linked(at, at - 1) || !linked(up, up - 1) || !linked(at - 1, up - 1)) unite(parents, at + 1, up + 1);
}

KERNEL measure_regions(SgmParams params, const int* __restrict__ lengths, int* parents, int* areas) {
    await_earlier();
    const int at = thread_x();
    if (at >= params.width * params.height || lengths[at] == 0) return;
    if (const int root = root_of(parents, at + 1)) atomicAdd(&areas[root], lengths[at]);
}

// Drops the speckles, and gives each other pixel its disparity, gradient and residual.
KERNEL linearise_pixels(SgmParams params, const uint8_t* __restrict__ pair, const uint16_t* disparities,
                        int* parents, const int* areas, float4* __restrict__ constraints) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), at = y * params.width + x;
    if (!params.holds(x, y)) return;
    const int steps = disparities[at];
    const int root = params.speckle_area_px && steps != HOLE ? root_of(parents, at + 1) : 0;
    if (steps == HOLE || (root && areas[root] < params.speckle_area_px)) {
        constraints[at] = {HOLE_PX, 0.0f, 0.0f, 0.0f};
        return;
    }
    const int fraction = steps % STEPS, column = x - steps / STEPS;
    const auto left = [&](int offset) -> int { return pair[params.nearest(x + offset, y)]; };
    const auto seen = [&](int offset) -> int { return pair[params.width * params.height + params.nearest(column + offset, y)]; };
    const auto between = [&](int low, int high) { return fraction * low + (STEPS - fraction) * high; };
    const int a = seen(-2), b = seen(-1), c = seen(0), d = seen(1);
    const int both_gradients = STEPS * (left(1) - left(-1)) + between(c - a, d - b);
    constraints[at] = {steps * STEP_PX, both_gradients * (0.25f * STEP_PX), (STEPS * left(0) - between(b, c)) * STEP_PX, 0.0f};
}

KERNEL refine_pixels(SgmParams params, const float4* constraints, uint16_t* __restrict__ out) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), at = y * params.width + x;
    if (!params.holds(x, y)) return;
    const float centre = constraints[at].x;
    float count = 0.0f, differences = 0.0f, g = 0.0f, gg = 0.0f, t = 0.0f, gt = 0.0f;
    for (int row = max(y - REFINE_RADIUS, 0); row <= min(y + REFINE_RADIUS, params.height - 1); ++row) {
#pragma unroll
        for (int i = -REFINE_RADIUS; i <= REFINE_RADIUS; ++i) {
            const bool inside = unsigned(x + i) < params.width;
            const float4 other = constraints[row * params.width + (inside ? x + i : x)];
            const float difference = other.x - centre, target = other.y * difference - other.z;
            if (inside && fabsf(difference) <= SAME_SURFACE_PX) {
                count += 1.0f, differences += difference;
                g += other.y, gg += other.y * other.y, t += target, gt += other.y * target;
            }
        }
    }
    const float mean = g / count;
    const float step = (gt - mean * t + PRIOR_WEIGHT * differences) / (gg - mean * g + PRIOR_WEIGHT * count);
    const float refined = centre + (params.sub_pixel ? clampf(step, -SAME_SURFACE_PX, SAME_SURFACE_PX) : 0.0f);
    out[at] = gg > 0.0f ? int(clampf(refined * STEPS + 0.5f, 0.0f, (params.disparities - 1) * STEPS)) : HOLE;
}

// Fills along the columns if `vertical`, and otherwise along the rows.
KERNEL fill_holes(SgmParams params, int vertical, const uint16_t* __restrict__ in, uint16_t* __restrict__ out) {
    const int x = thread_x(), y = thread_y(), at = y * params.width + x;
    if (!params.holds(x, y)) return;
    const int place = vertical ? y : x, length = vertical ? params.height : params.width, step = vertical ? params.width : 1;
    int before = HOLE, after = HOLE;
    for (int i = 0; i <= place && before == HOLE; ++i) before = in[at - i * step];
    for (int i = 0; place + i < length && after == HOLE; ++i) after = in[at + i * step];
    out[at] = min(before, after);
}

KERNEL disparity_to_depth(int pixels, float depth_at_one_step, const uint16_t* __restrict__ disparities,
                          uint16_t* __restrict__ depths) {
    const int at = thread_x();
    if (at >= pixels) return;
    const float raw = depth_at_one_step / disparities[at] + 0.5f;
    depths[at] = disparities[at] != HOLE && raw < 65535.0f ? max(int(raw), 0) : 0;
}
