// Every step of scene flow except the iterations. Twin of src/vision/scene_flow/cpu.
#include "scene_flow.cuh"

using namespace scene_flow;

// Prepares every level at once: the grid's z is the level.
KERNEL prepare(const SceneFlowLayer* __restrict__ layers, const SolveArgs* __restrict__ solve_args) {
    const SceneFlowLayer& layer = layers[blockIdx.z];
    const LevelParams params = layer.params;
    const Pinhole& camera = params.camera;
    const int x = thread_x(), y = thread_y(), at = y * camera.width + x;
    if (!params.holds(x, y)) return;
    const float inverse_fx = 1.0f / camera.fx, inverse_fy = 1.0f / camera.fy;
    const Window own(params, solve_args->from_depth_m, x, y);
    const Window grey(params, solve_args->to_intensity, x, y), depth(params, solve_args->to_depth_m, x, y);

    const float z = own.v[4];
    const float3 point = solve_args->seed.apply(camera.unproject(x, y, z));
    const float2 seen = camera.project(point);
    const bool known = z > 0.0f && point.z > MIN_DEPTH_M;
    const float own_grey = solve_args->from_intensity[params.offset + at];
    const float grey_weight = solve_args->is_depth_alone ? 0.0f : boundary_weight(own);
    layer.source[at] = with_w(known ? float3{seen.x, seen.y, point.z} : float3{}, z);
    layer.source[params.area() + at] = {
        own_grey, grey_weight, x + 1 < camera.width ? link(z, own.v[5], inverse_fx) : 0.0f,
        y + 1 < camera.height ? link(z, own.v[7], inverse_fy) : 0.0f};

    const float2 across = gradients(grey.row(), depth.row(), x, camera.width, inverse_fx);
    const float2 down = gradients(grey.column(), depth.column(), y, camera.height, inverse_fy);
    layer.target_pixels[at] = {grey.v[4], across.x, down.x, boundary_weight(depth)};
    layer.target_pixels[params.area() + at] = {depth.v[4], across.y, down.y, float(depth.v[4] > 0.0f)};
}

// Finds the median exposure gain in one block, with a thread for each sample and each bin.
DEVICE void measure_gain(const SceneFlowLayer& layer, bool solved, float* gain) {
    static_assert(EXPOSURE_SIDE == 32 && EXPOSURE_BINS == 32 * 32, "a row of threads is a warp");
    __shared__ int bins[EXPOSURE_BINS], row_totals[EXPOSURE_SIDE];
    const LevelParams& params = layer.params;
    const int own = threadIdx.y * EXPOSURE_SIDE + threadIdx.x;
    bins[own] = 0;
    __syncthreads();

    const int x = threadIdx.x * ((params.camera.width + EXPOSURE_SIDE - 1) / EXPOSURE_SIDE);
    const int y = threadIdx.y * ((params.camera.height + EXPOSURE_SIDE - 1) / EXPOSURE_SIDE);
    if (params.holds(x, y)) {
        const int at = y * params.camera.width + x;
        const float3 seeded = xyz(layer.source[at]);
        const float3 target = seeded + (solved ? xyz(layer.flow[at]) : float3{});
        const Sample seen = sample(layer, target);
        const float a = layer.source[params.area() + at].x, b = seen.grey.x;
        if (seeded.z > 0.0f && params.in_view(target) &&
            fabsf(seen.depth.x - target.z) < params.surface_gap_m(target.z) && fminf(a, b) > 8.0f &&
            fmaxf(a, b) < 250.0f) {
            const float bin = (a - b) / (a + b) * EXPOSURE_SCALE + EXPOSURE_BINS / 2;
            atomicAdd(&bins[clampi(int(bin + 0.5f), 0, EXPOSURE_BINS - 1)], 1);
        }
    }
    __syncthreads();

    int below = bins[own], total = 0;
    for (int step = 1; step < 32; step *= 2) {
        const int earlier = __shfl_up_sync(FULL_WARP, below, step);
        if (threadIdx.x >= step) below += earlier;
    }
    if (threadIdx.x == 31) row_totals[threadIdx.y] = below;
    __syncthreads();
    for (int row = 0; row < EXPOSURE_SIDE; ++row) {
        total += row_totals[row];
        if (row < threadIdx.y) below += row_totals[row];
    }
    const float contrast = own - EXPOSURE_BINS / 2;
    const bool median = 2 * below > total && 2 * (below - bins[own]) <= total;
    if (total > 0 ? median : contrast == 0.0f) {
        *gain = (EXPOSURE_SCALE + contrast) / (EXPOSURE_SCALE - contrast);
    }
}

// Upsamples the solution of `coarser`. The coarsest level is its own `coarser`, and starts from
// zero. The first block of an extra row of blocks measures the exposure meanwhile.
KERNEL __launch_bounds__(EXPOSURE_BINS) start(SceneFlowLayer layer, SceneFlowLayer coarser) {
    const bool solved = coarser.flow != layer.flow;
    await_earlier();
    if (blockIdx.y == gridDim.y - 1) {
        if (blockIdx.x == 0) measure_gain(coarser, solved, layer.gain);
        return;
    }
    const int x = thread_x(), y = thread_y(), at = y * layer.params.camera.width + x;
    if (!layer.params.holds(x, y)) return;
    float4 flow = {}, across = {}, down = {};
    if (solved) {
        const int width = coarser.params.camera.width, height = coarser.params.camera.height;
        const float depth_m = layer.source[at].w;
        float3 sum = {};
        float total = 0.0f;
#pragma unroll
        for (int lower = 0; lower < 2; ++lower) {
            const int row = min((y + lower) / 2, height - 1) * width;
            const int left = row + x / 2, right = row + min((x + 1) / 2, width - 1);
            const float left_weight = affinity(coarser.source[left].w - depth_m);
            const float right_weight =
                (x + 1) / 2 < width ? affinity(coarser.source[right].w - depth_m) : 0.0f;
            sum = sum + (xyz(coarser.flow[left]) * left_weight +
                         xyz(coarser.flow[right]) * right_weight);
            total += left_weight + right_weight;
        }
        flow = {sum.x / total * 2.0f, sum.y / total * 2.0f, sum.z / total, 0.0f};
        const int parent = y / 2 * width + x / 2;
        across = coarser.state[2 * coarser.params.area() + parent];
        down = coarser.state[3 * coarser.params.area() + parent];
    }
    layer.flow[at] = flow;
    layer.state[2 * layer.params.area() + at] = across;
    layer.state[3 * layer.params.area() + at] = down;
}

// Initialises the flow from the optical flow `guide_px`, which is `shift` levels finer.
KERNEL apply_guide(SceneFlowLayer layer, const float2* __restrict__ guide_px, int guide_width, int shift) {
    constexpr float MAX_STEP_M = 0.5f;
    const int x = thread_x(), y = thread_y(), width = layer.params.camera.width, at = y * width + x;
    if (!layer.params.holds(x, y)) return;
    const float2 guide = guide_px[(y << shift) * guide_width + (x << shift)];
    const float scale = 1.0f / (1 << shift), to_x = x + guide.x * scale, to_y = y + guide.y * scale;
    const float column = to_x + 0.5f, line = to_y + 0.5f;
    if (!(column >= 0.0f && line >= 0.0f && column < width && line < layer.params.camera.height)) {
        return;
    }
    const float found_m = layer.target_pixels[layer.params.area() + int(line) * width + int(column)].x;
    const float3 seeded = xyz(layer.source[at]), guided = float3{to_x, to_y, found_m} - seeded;
    const float3 apart = guided - xyz(layer.flow[at]);
    if (fminf(seeded.z, found_m) > 0.0f && fabsf(guided.z) < MAX_STEP_M &&
        fmaxf(fabsf(apart.x), fabsf(apart.y)) > 1.0f) {
        layer.flow[at] = with_w(guided);
    }
}

KERNEL linearise(SceneFlowLayer layer) {
    const LevelParams& params = layer.params;
    const int x = thread_x(), y = thread_y(), width = params.camera.width;
    if (!params.holds(x, y)) return;
    const int at = y * width + x, area = params.area();
    const float4 own = layer.source[area + at];
    const float3 seeded = xyz(layer.source[at]);
    const float left = x > 0 ? layer.source[area + at - 1].z : 0.0f;
    const float up = y > 0 ? layer.source[area + at - width].w : 0.0f;
    await_earlier();
    const float4 flow = layer.flow[at];
    const float3 target = seeded + xyz(flow);
    const float link_sum = own.z + left + own.w + up, gain = *layer.gain;
    const Sample seen = sample(layer, target);

    const float found_m = seen.depth.x, zx = seen.depth.y, zy = seen.depth.z;
    const float zt = found_m - target.z;
    const bool usable = seeded.z > 0.0f && params.in_view(target) && !params.occludes(found_m, target.z);
    const bool has_depth = usable && found_m > 0.0f;

    const float texture = seen.grey.y * seen.grey.y + seen.grey.z * seen.grey.z;
    const float shading = SHADING_GRADIENT * own.x;
    const float brightness_weight = usable ? fminf(own.y, seen.boundary_weight) * texture /
                                      (texture + shading * shading + NOISE_GRADIENT_SQUARED)
                                : 0.0f;
    const float ix = brightness_weight * gain * seen.grey.y, iy = brightness_weight * gain * seen.grey.z;
    const float it = brightness_weight * (gain * seen.grey.x - own.x);

    const float falloff = 1.0f + DEPTH_FALLOFF * (zx * zx + zy * zy + zt * zt);
    const float weight =
        has_depth ? params.depth_weight / (params.noise.depth_sigma_m(seeded.z) * falloff) : 0.0f;
    const auto step = [&](int i, float gradient) {
        return params.step[i] / (weight * gradient + params.smoothness[i] * link_sum + 1e-6f);
    };
    const float3 steps = {step(0, fabsf(zx)), step(1, fabsf(zy)), step(2, 1.0f)};
    const float depth_step = 1.0f / (params.step[0] * (fabsf(zx) + fabsf(zy)) + params.step[2]);
    const float median_weight = has_depth ? fmaxf(1.0f / (1.0f + 100.0f * zt * zt), 0.2f) : 0.2f;

    layer.terms[at] = {ix, iy, it - ix * flow.x - iy * flow.y,
                       1.0f / (steps.x * ix * ix + steps.y * iy * iy + 1e-6f)};
    layer.terms[area + at] = {zx, zy, found_m - seeded.z - zx * flow.x - zy * flow.y, weight};
    layer.terms[2 * area + at] = with_w(steps, depth_step);
    layer.terms[3 * area + at] = {median_weight, own.z, own.w, 0.0f};
    layer.state[at] = layer.state[area + at] = flow;
}

KERNEL median(SceneFlowLayer layer) {
    const LevelParams& params = layer.params;
    const int x = thread_x(), y = thread_y(), width = params.camera.width, at = y * width + x;
    if (!params.holds(x, y)) return;
    const float centre_m = layer.source[at].w;
    const auto inside = [&](int i) { return params.holds(x + i % 3 - 1, y + i / 3 - 1); };
    const auto other = [&](int i) { return inside(i) ? at + (i / 3 - 1) * width + i % 3 - 1 : at; };
    float u[9], v[9], w[9], weights[9], total = 0.0f;
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const float depth_m = layer.source[other(i)].w;
        const float median_weight = layer.terms[3 * params.area() + other(i)].x;
        weights[i] = inside(i) && depth_m > 0.0f ? median_weight * affinity(depth_m - centre_m) : 0.0f;
        total += weights[i];
    }
    await_earlier();
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const float4 flow = layer.state[other(i)];
        u[i] = flow.x, v[i] = flow.y, w[i] = flow.z;
    }
    const float half = total * 0.5f;
    const float3 medians = {weighted_median(u, weights, half), weighted_median(v, weights, half),
                            weighted_median(w, weights, half)};
    layer.flow[at] = with_w(centre_m > 0.0f ? medians : float3{u[4], v[4], w[4]});
}

KERNEL finish(SceneFlowLayer layer, SolveArgs* solve_args) {
    const LevelParams& params = layer.params;
    const Pinhole& camera = params.camera;
    const int x = thread_x(), y = thread_y(), at = y * camera.width + x;
    if (!params.holds(x, y)) return;
    const float4 source = layer.source[at];
    await_earlier();
    if (source.z <= 0.0f) {
        solve_args->out[at] = {{}, {}, {}, -1.0f, NO_DEPTH};
        return;
    }
    const float3 flow = xyz(layer.flow[at]), target = xyz(source) + flow;
    const Sample seen = sample(layer, target);

    const float seed_flow_px = sqrtf((source.x - x) * (source.x - x) + (source.y - y) * (source.y - y));
    const float tolerance_px = camera.fx * (params.seed_error_rad + params.seed_error_m / source.z) +
                           params.seed_error_share * seed_flow_px;
    const float tolerance_m = params.seed_error_m + NOISE_SHARE * params.noise.depth_sigma_m(source.z) +
                          SLOPE_SHARE * (fabsf(seen.depth.y) + fabsf(seen.depth.z)) * tolerance_px;
    const float squared = (flow.x * flow.x + flow.y * flow.y) / (tolerance_px * tolerance_px) +
                          flow.z * flow.z / (tolerance_m * tolerance_m);
    const Validity validity = !params.in_view(target)                ? OUT_OF_VIEW
                              : params.occludes(seen.depth.x, target.z) ? OCCLUDED
                                                                    : SEEN;
    if (validity == SEEN && seen.depth.x - target.z > params.surface_gap_m(target.z)) {
        atomicAdd(&solve_args->tally.untracked, 1);
    }
    const float moving = validity == SEEN ? clampf(sqrtf(squared) - 1.0f, 0.0f, 1.0f) : -1.0f;
    if (moving > 0.5f) atomicAdd(&solve_args->tally.moving, 1);
    if (validity == SEEN && solve_args->still.hold(x, y, camera)) {
        atomicAdd(&solve_args->tally.known_still, 1);
        if (moving > 0.5f) atomicAdd(&solve_args->tally.contradicted, 1);
    }
    const float3 point = camera.unproject(target.x, target.y, target.z);
    solve_args->out[at] = {point - camera.unproject(x, y, source.w),
                    point - camera.unproject(source.x, source.y, source.z),
                    {target.x - x, target.y - y},
                    moving,
                    validity};
}
