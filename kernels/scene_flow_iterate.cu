// Many primal-dual iterations in one launch. Twin of src/vision/scene_flow/cpu/iterate.rs.
//
// A block holds a tile in registers, a column of one or two pixels to a thread. Each iteration spoils one
// more pixel along the edges that lie inside the image, so tiles overlap by that halo and store
// only the rest. The answer is exactly that of iterating over the whole image.
#include "scene_flow.cuh"

using namespace scene_flow;

// Three values from each thread, for its neighbours.
template <int THREADS>
struct Exchange {
    float v[3][THREADS + 1];

    DEVICE void put(int slot, float3 value) {
        v[0][slot] = value.x, v[1][slot] = value.y, v[2][slot] = value.z;
    }
    DEVICE float3 get(int slot) const { return {v[0][slot], v[1][slot], v[2][slot]}; }
};

DEVICE float into_disc(float squared) {
    const bool outside = squared > 1.0f;
    const float scale = inverse_root(squared);
    return outside ? scale : 1.0f;
}

struct Pixel {
    float4 brightness, depth, steps;
    float link_right, link_down;
    float3 flow, ahead, across, down;
    float depth_dual;

    DEVICE void load_terms(const Layer& layer, int at) {
        const int area = layer.stage.area();
        brightness = layer.terms[at], depth = layer.terms[area + at];
        steps = layer.terms[2 * area + at];
        const float4 links = layer.terms[3 * area + at];
        link_right = links.y, link_down = links.z;
    }

    DEVICE void load_state(const Layer& layer, int at) {
        const int area = layer.stage.area();
        const float4 duals = layer.state[2 * area + at];
        flow = xyz(layer.state[at]), ahead = xyz(layer.state[area + at]);
        across = xyz(duals), depth_dual = duals.w, down = xyz(layer.state[3 * area + at]);
    }

    DEVICE void store(const Layer& layer, int at, bool last) {
        if (last) {
            const float4 start = layer.flow[at];
            flow.x = start.x + clamp_unit(flow.x - start.x);
            flow.y = start.y + clamp_unit(flow.y - start.y);
        }
        const int area = layer.stage.area();
        layer.next_state[at] = with_w(flow);
        layer.next_state[area + at] = with_w(ahead);
        layer.next_state[2 * area + at] = with_w(across, depth_dual);
        layer.next_state[3 * area + at] = with_w(down);
    }

    DEVICE void vary(float& x, float& y, float slope_x, float slope_y, float step) const {
        x = link_right > 0.0f ? x + slope_x * step : 0.0f;
        y = link_down > 0.0f ? y + slope_y * step : 0.0f;
        const float scale = into_disc(x * x + y * y);
        x *= scale, y *= scale;
    }

    DEVICE void dual_step(const Stage& stage, float3 right, float3 below) {
        const float3 dx = right - ahead, dy = below - ahead;
        vary(across.x, down.x, dx.x, dy.x, stage.dual_step[0]);
        vary(across.y, down.y, dx.y, dy.y, stage.dual_step[1]);
        vary(across.z, down.z, dx.z, dy.z, stage.dual_step[2]);
        const float error = depth.x * ahead.x + depth.y * ahead.y + depth.z - ahead.z;
        depth_dual = clamp_unit(depth_dual + steps.w * error);
    }

    DEVICE float3 flux_right() const { return across * link_right; }
    DEVICE float3 flux_down() const { return down * link_down; }

    DEVICE void primal_step(const Stage& stage, float3 flux_left, float3 flux_up) {
        const float3 divergence = (flux_right() - flux_left) + (flux_down() - flux_up);
        const float pull = depth.w * depth_dual;
        float3 moved = {flow.x + steps.x * (divergence.x * stage.smoothness[0] - pull * depth.x),
                        flow.y + steps.y * (divergence.y * stage.smoothness[1] - pull * depth.y),
                        flow.z + steps.z * (divergence.z * stage.smoothness[2] + pull)};
        moved.x -= clampf(moved.x, -(steps.x * stage.stillness), steps.x * stage.stillness);
        moved.y -= clampf(moved.y, -(steps.y * stage.stillness), steps.y * stage.stillness);
        const float error = brightness.x * moved.x + brightness.y * moved.y + brightness.z;
        const float share = clamp_unit(error * brightness.w);
        moved.x -= steps.x * brightness.x * share;
        moved.y -= steps.y * brightness.y * share;
        ahead = moved + (moved - flow);
        flow = moved;
    }
};

// How far place `at` of a tile is from those that it stores. The image's border needs no halo.
DEVICE int outside_by(int at, int length, int halo, int tile, int tiles) {
    return max(max(tile == 0 ? 0 : halo - at, tile == tiles - 1 ? 0 : at + 1 - (length - halo)), 0);
}

// `iterations` may exceed `halo` only if one tile holds the image. `first` begins a warp, and `last` ends it.
template <int ROWS, int MOST_THREADS>
DEVICE void iterate(const Layer& layer, int iterations, int halo, int first, int last) {
    // The slot that stands in for a neighbour outside the tile or the image. It holds zero.
    constexpr int NOWHERE = MOST_THREADS;
    __shared__ Exchange<MOST_THREADS> ahead[ROWS], flux_right[ROWS], flux_down;
    const Stage& stage = layer.stage;
    const int tile_width = blockDim.x, tile_height = blockDim.y * ROWS;
    const int column = threadIdx.x, row = threadIdx.y * ROWS, own = threadIdx.y * tile_width + column;
    const int x = blockIdx.x * (tile_width - 2 * halo) + column;
    const int y = blockIdx.y * (tile_height - 2 * halo) + row;
    const int width = stage.camera.width, at = y * width + x;
    const int left = column > 0 ? own - 1 : NOWHERE, up = row > 0 ? own - tile_width : NOWHERE;
    const int right = column + 1 < tile_width && stage.holds(x + 1, y) ? own + 1 : NOWHERE;
    const int below = row + ROWS < tile_height && stage.holds(x, y + ROWS) ? own + tile_width : NOWHERE;
    const auto outside = [&](int i) { return outside_by(row + i, tile_height, halo, blockIdx.y, gridDim.y); };
    // Rows that can no longer reach the stored ones drop out.
    const int needs_reach = stage.holds(x, y) ? min(outside(0), outside(ROWS - 1)) : iterations + 1;

    Pixel pixels[ROWS] = {};
    if (first) await_earlier();
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (stage.holds(x, y + i)) pixels[i].load_terms(layer, at + i * width);
    }
    if (!first) await_earlier();
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (stage.holds(x, y + i)) pixels[i].load_state(layer, at + i * width);
        if (own == 0) ahead[i].put(NOWHERE, {}), flux_right[i].put(NOWHERE, {}), flux_down.put(NOWHERE, {});
    }
    for (int i = 0; i < ROWS; ++i) ahead[i].put(own, pixels[i].ahead);
    for (int reach = iterations; reach > 0; --reach) {
        __syncthreads();
        if (reach >= needs_reach) {
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
                pixels[i].dual_step(stage, ahead[i].get(right), i + 1 < ROWS ? pixels[(i + 1) % ROWS].ahead : ahead[0].get(below));
            }
            for (int i = 0; i < ROWS; ++i) flux_right[i].put(own, pixels[i].flux_right());
            flux_down.put(own, pixels[ROWS - 1].flux_down());
        }
        __syncthreads();
        if (reach >= needs_reach) {
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
                pixels[i].primal_step(stage, flux_right[i].get(left), i > 0 ? pixels[0].flux_down() : flux_down.get(up));
            }
            for (int i = 0; i < ROWS; ++i) ahead[i].put(own, pixels[i].ahead);
        }
    }
    if (outside_by(column, tile_width, halo, blockIdx.x, gridDim.x) > 0) return;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (stage.holds(x, y + i) && outside(i) == 0) pixels[i].store(layer, at + i * width, last);
    }
}

KERNEL __launch_bounds__(1024) iterate_pixels(Layer layer, int iterations, int halo, int first, int last) {
    iterate<1, 1024>(layer, iterations, halo, first, last);
}

KERNEL __launch_bounds__(640) iterate_pairs(Layer layer, int iterations, int halo, int first, int last) {
    iterate<2, 640>(layer, iterations, halo, first, last);
}
