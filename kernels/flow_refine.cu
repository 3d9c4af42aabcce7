// The variational refinement. Twin of linearise.rs and relax.rs in src/vision/flow/cpu.
#include "flow.cuh"

using namespace flow;

constexpr float HALF_WEIGHT_RESIDUAL = 50.0f;
constexpr float DATA_EPSILON = 0.0009f, SMOOTH_EPSILON = 0.0016f, MATCH_EPSILON = 0.25f;
constexpr float DAMPING = 1e-4f;
// The tile of a block of `priors` or `linearise`, and the side of the tile of `sweep`.
constexpr int TILE_X = 32, TILE_Y = 16, SWEEP_SIDE = 64;

DEVICE float3 bicubic(const FlowLayer& layer, float x, float y) {
    x = clampf(x, 0.0f, layer.width - 1), y = clampf(y, 0.0f, layer.height - 1);
    const float left = floorf(x), top = floorf(y);
    float across[4], down[4];
    cubic(x - left, across);
    cubic(y - top, down);
    float3 sum = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        float3 column = {};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            const int at = layer.at(int(left) + i - 1, int(top) + j - 1);
            column = column + xyz(layer.colour[layer.area() + at]) * down[j];
        }
        sum = sum + column * across[i];
    }
    return sum;
}

// Six channels of a block's pixels and of a halo around them, in shared memory.
template <int HALO>
struct Tile {
    static constexpr int WIDTH = TILE_X + 2 * HALO, AREA = WIDTH * (TILE_Y + 2 * HALO);
    float values[6][AREA];

    DEVICE float operator()(int i, int x, int y) const {
        return values[i][(y + HALO) * WIDTH + x + HALO];
    }
    DEVICE float2 gradient(int i, int x, int y) const {
        const auto along = [&](int dx, int dy) {
            const auto at = [&](int by) { return (*this)(i, x + by * dx, y + by * dy); };
            return ((at(1) - at(-1)) * 8.0f - (at(2) - at(-2))) * (1.0f / 12.0f);
        };
        return {along(1, 0), along(0, 1)};
    }
    // Fills each entry by calling `pixel` with its position clamped to the image, and synchronises.
    template <typename Pixel>
    DEVICE void fill(const FlowLayer& layer, Pixel pixel) {
        for (int at = threadIdx.y * TILE_X + threadIdx.x; at < AREA; at += TILE_X * TILE_Y) {
            float3 first, second;
            pixel(clampi(int(blockIdx.x) * TILE_X + at % WIDTH - HALO, 0, layer.width - 1),
                  clampi(int(blockIdx.y) * TILE_Y + at / WIDTH - HALO, 0, layer.height - 1), first,
                  second);
            values[0][at] = first.x, values[1][at] = first.y, values[2][at] = first.z;
            values[3][at] = second.x, values[4][at] = second.y, values[5][at] = second.z;
        }
        __syncthreads();
    }
};

// Computes the mean and difference of the images warped by `field`, and the gradients of that mean.
DEVICE void warp(const FlowLayer& layer, const GuideField& field, Tile<4>& warped, Tile<2>& gradients) {
    warped.fill(layer, [&](int x, int y, float3& mean, float3& difference) {
        const float4 flow = field(x, y);
        const float3 seen = bicubic(layer, x + flow.x, y + flow.y);
        const float3 own = xyz(layer.colour[y * layer.width + x]);
        mean = (seen + own) * 0.5f, difference = seen - own;
    });
    gradients.fill(layer, [&](int x, int y, float3& across, float3& down) {
        x -= blockIdx.x * TILE_X, y -= blockIdx.y * TILE_Y;
        const float2 r = warped.gradient(0, x, y), g = warped.gradient(1, x, y);
        const float2 b = warped.gradient(2, x, y);
        across = {r.x, g.x, b.x}, down = {r.y, g.y, b.y};
    });
}

KERNEL __launch_bounds__(TILE_X* TILE_Y) priors(FlowLayer layer, GuideField guide, EnergyWeights weights) {
    await_earlier();
    __shared__ Tile<4> warped;
    __shared__ Tile<2> gradients;
    if (guide.field) warp(layer, guide, warped, gradients);
    const int x = thread_x(), y = thread_y(), column = threadIdx.x, row = threadIdx.y;
    if (!layer.holds(x, y)) return;
    const auto luma = [&](int dx, int dy) { return layer.colour[layer.at(x + dx, y + dy)].w; };
    const float across = luma(1, 0) - luma(-1, 0), down = luma(0, 1) - luma(0, -1);
    const float edge = sqrtf(across * across + down * down) * weights.edge_falloff + 1.0f;
    float4 prior = guide(x, y);
    prior.w = weights.smoothness / (edge * edge);
    if (guide.field) {
        float xx = 0.0f, xy = 0.0f, yy = 0.0f, residual = 0.0f;
        for (int i = 0; i < 3; ++i) {
            const float2 change = warped.gradient(3 + i, column, row);
            residual += fabsf(warped(3 + i, column, row)) + fabsf(change.x) + fabsf(change.y);
#pragma unroll
            for (int at = 0; at < 25; ++at) {
                const float ix = gradients(i, column + at % 5 - 2, row + at / 5 - 2);
                const float iy = gradients(3 + i, column + at % 5 - 2, row + at / 5 - 2);
                xx += ix * ix, xy += ix * iy, yy += iy * iy;
            }
        }
        const float mean = (xx + yy) * 0.5f, half = (xx - yy) * 0.5f;
        const float smaller = mean - sqrtf(half * half + xy * xy);
        const float texture = sqrtf(fmaxf(smaller, 0.0f) * (1.0f / 25.0f));
        const float error = residual * (1.0f / HALF_WEIGHT_RESIDUAL);
        prior.z =
            (prior.z >= 1.0f ? weights.matches : 0.0f) * texture * (1.0f / (1.0f + error * error));
    }
    layer.priors[layer.at(x, y)] = prior;
}

DEVICE void add_square(float* sums, float x, float y, float t, float inside, float floor) {
    const float scale = inside / (x * x + y * y + floor), sx = x * scale, sy = y * scale;
    sums[0] += sx * x, sums[1] += sx * y, sums[2] += sy * y;
    sums[3] += sx * t, sums[4] += sy * t, sums[5] += t * scale * t;
}

KERNEL __launch_bounds__(TILE_X* TILE_Y) linearise(FlowLayer layer, float floor) {
    await_earlier();
    __shared__ Tile<4> warped;
    __shared__ Tile<2> gradients;
    warp(layer, {layer.field, layer.width, 0}, warped, gradients);
    const int x = threadIdx.x, y = threadIdx.y, at = layer.at(thread_x(), thread_y());
    if (!layer.holds(thread_x(), thread_y())) return;
    const float4 flow = layer.field[at];
    const float inside = layer.in_view(thread_x() + flow.x, thread_y() + flow.y);
    float e[16] = {};
#pragma unroll
    for (int i = 0; i < 3; ++i) {
        const float2 of_x = gradients.gradient(i, x, y), of_y = gradients.gradient(3 + i, x, y);
        const float2 change = warped.gradient(3 + i, x, y);
        add_square(e, gradients(i, x, y), gradients(3 + i, x, y), warped(3 + i, x, y), inside, floor);
        add_square(e + 6, of_x.x, of_x.y, change.x, inside, floor);
        add_square(e + 6, of_x.y, of_y.y, change.y, inside, floor);
    }
    e[12] = flow.x, e[13] = flow.y;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        layer.data_terms[i * layer.area() + at] = {e[4 * i], e[4 * i + 1], e[4 * i + 2], e[4 * i + 3]};
    }
}

DEVICE float link(const FlowLayer& layer, int x, int y, int dx, int dy) {
    const auto flow = [&](int i, int j) { return xyz(layer.field[layer.at(x + i, y + j)]); };
    const float3 along = flow(dx, dy) - flow(0, 0);
    const float3 across =
        ((flow(dy, dx) - flow(-dy, -dx)) + (flow(1, 1) - flow(dx - dy, dy - dx))) * 0.25f;
    const float squared = SMOOTH_EPSILON + (along.x * along.x + across.x * across.x) +
                          (along.y * along.y + across.y * across.y);
    const float ends = layer.priors[layer.at(x, y)].w + layer.priors[layer.at(x + dx, y + dy)].w;
    return layer.holds(x, y) && layer.holds(x + dx, y + dy) ? ends * inverse_root(squared) : 0.0f;
}

KERNEL reweight(FlowLayer layer, EnergyWeights weights) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), at = layer.at(x, y);
    if (!layer.holds(x, y)) return;
    float data_terms[16];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float4 four = layer.data_terms[i * layer.area() + at];
        data_terms[4 * i] = four.x, data_terms[4 * i + 1] = four.y;
        data_terms[4 * i + 2] = four.z, data_terms[4 * i + 3] = four.w;
    }
    const float4 flow = layer.field[at], guide = layer.priors[at];
    const float du = flow.x - data_terms[12], dv = flow.y - data_terms[13];
    const float off_u = guide.x - flow.x, off_v = guide.y - flow.y;
    const float prior = guide.z * inverse_root(off_u * off_u + off_v * off_v + MATCH_EPSILON);
    float diagonal = prior + DAMPING, rhs_u = prior * off_u, rhs_v = prior * off_v;
    const float links[4] = {link(layer, x - 1, y, 1, 0), link(layer, x, y, 1, 0),
                            link(layer, x, y - 1, 0, 1), link(layer, x, y, 0, 1)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float4 other =
            layer.field[layer.at(x + (i == 1) - (i == 0), y + (i == 3) - (i == 2))];
        diagonal += links[i];
        rhs_u += links[i] * (other.x - flow.x), rhs_v += links[i] * (other.y - flow.y);
    }
    float uu = diagonal, uv = 0.0f, vv = diagonal;
#pragma unroll
    for (int term = 0; term < 2; ++term) {
        const float* e = data_terms + 6 * term;
        const float eu = e[0] * du + e[1] * dv + e[3], ev = e[1] * du + e[2] * dv + e[4];
        const float squared = (eu + e[3]) * du + (ev + e[4]) * dv + e[5];
        const float k = (term ? weights.gradient : weights.colour) *
                        inverse_root(fmaxf(squared, 0.0f) + DATA_EPSILON);
        uu += k * e[0], uv += k * e[1], vv += k * e[2];
        rhs_u -= k * eu, rhs_v -= k * ev;
    }
    const float min_determinant = diagonal * (uu + vv - diagonal);
    const float scale = weights.relaxation / fmaxf(uu * vv - uv * uv, min_determinant);
    layer.system[at] = {links[1], links[3], rhs_u, rhs_v};
    layer.system[layer.area() + at] = {vv * scale, uv * scale, uu * scale, 0.0f};
}

// Runs all iterations of red-black SOR. A thread keeps 2x2 pixels in its registers. Blocks overlap by
// a pixel for each half-sweep, which is how far the error from a missing neighbour travels.
KERNEL __launch_bounds__(SWEEP_SIDE* SWEEP_SIDE / 4)
    sweep(FlowLayer layer, int iterations, float retention) {
    await_earlier();
    constexpr int HALF = SWEEP_SIDE / 2;
    // Indexed by the pixel within a thread's 2x2, then by the thread, with a border of zeros.
    __shared__ float2 steps[4][HALF + 2][HALF + 2];
    constexpr int STEPS = sizeof(steps) / sizeof(float2);
    for (int i = threadIdx.y * HALF + threadIdx.x; i < STEPS; i += HALF * HALF) {
        (&steps[0][0][0])[i] = {};
    }
    const int halo = 2 * iterations, column = threadIdx.x + 1, row = threadIdx.y + 1;
    const int left = blockIdx.x * (SWEEP_SIDE - 2 * halo) - halo + 2 * threadIdx.x;
    const int top = blockIdx.y * (SWEEP_SIDE - 2 * halo) - halo + 2 * threadIdx.y;
    const auto system = [&](int plane, int x, int y) {
        const int at = plane * layer.area() + y * layer.width + x;
        return layer.holds(x, y) ? layer.system[at] : float4{};
    };
    float4 own[4];
    float3 inverse[4];
    float2 step[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        own[i] = system(0, left + i % 2, top + i / 2);
        inverse[i] = xyz(system(1, left + i % 2, top + i / 2));
    }
    const float from_left[2] = {system(0, left - 1, top).x, system(0, left - 1, top + 1).x};
    const float from_above[2] = {system(0, left, top - 1).y, system(0, left + 1, top - 1).y};
    __syncthreads();

    const auto update = [&](int i) {
        const bool odd = i % 2, lower = i / 2;
        const float2 beside = steps[i ^ 1][row][column + (odd ? 1 : -1)];
        const float2 beyond = steps[i ^ 2][row + (lower ? 1 : -1)][column];
        const float2 l = odd ? step[i ^ 1] : beside, r = odd ? beside : step[i ^ 1];
        const float2 u = lower ? step[i ^ 2] : beyond, d = lower ? beyond : step[i ^ 2];
        const float to_left = odd ? own[i ^ 1].x : from_left[lower];
        const float to_up = lower ? own[i ^ 2].y : from_above[odd];
        const float4 a = own[i];
        const float rhs_u = a.z + (to_left * l.x + a.x * r.x) + (to_up * u.x + a.y * d.x);
        const float rhs_v = a.w + (to_left * l.y + a.x * r.y) + (to_up * u.y + a.y * d.y);
        step[i] = {step[i].x * retention + (inverse[i].x * rhs_u - inverse[i].y * rhs_v),
                   step[i].y * retention + (inverse[i].z * rhs_v - inverse[i].y * rhs_u)};
        steps[i][row][column] = step[i];
    };
    for (int iteration = 0; iteration < iterations; ++iteration) {
        update(0), update(3);
        __syncthreads();
        update(1), update(2);
        __syncthreads();
    }
    if (min(column, row) <= iterations || max(column, row) > HALF - iterations) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int x = left + i % 2, y = top + i / 2, at = y * layer.width + x;
        if (!layer.holds(x, y)) continue;
        const float4 flow = layer.field[at];
        layer.spare[at] = {flow.x + step[i].x, flow.y + step[i].y, flow.z, 0.0f};
    }
}
