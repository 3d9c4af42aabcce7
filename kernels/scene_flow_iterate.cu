// Many primal-dual iterations in one launch. Twin of src/vision/scene_flow/cpu/iterate.rs.
//
// A block holds a tile in registers, with a column of one or two pixels for each thread. Each
// iteration invalidates one more pixel along the edges that lie inside the image, so tiles overlap by
// that halo and store only the rest. The result is exactly that of iterating over the whole image.
#include "scene_flow.cuh"

using namespace scene_flow;

// A thread's place in each plane of shared memory, through which it passes three values to its neighbours.
// From plain pointers, the compiler would load and use one value after the other.
template <int PLANE_SLOTS>
struct Slot {
    uint32_t address;

    DEVICE Slot(float4 (*planes)[PLANE_SLOTS], int index) : address(__cvta_generic_to_shared(planes[0] + index)) {
        // A shuffle with itself keeps the address in a register. It would be worked out in each iteration.
        address = __shfl_sync(__activemask(), address, (threadIdx.y * blockDim.x + threadIdx.x) % 32);
    }
    DEVICE void put(int plane, float3 value) const {
        asm volatile("st.shared.v4.f32 [%0], {%1, %2, %3, %3};" ::"r"(in(plane)), "f"(value.x), "f"(value.y),
                     "f"(value.z)
                     : "memory");
    }
    DEVICE float3 get(int plane) const {
        float4 value;
        asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
                     : "r"(in(plane))
                     : "memory");
        return xyz(value);
    }
    DEVICE uint32_t in(int plane) const { return address + plane * PLANE_SLOTS * int(sizeof(float4)); }
};

DEVICE float unit_disc_scale(float squared) {
    const bool outside = squared > 1.0f;
    const float scale = inverse_root(squared);
    return outside ? scale : 1.0f;
}

struct Pixel {
    float4 brightness, depth, steps;
    float link_right, link_down;
    float3 flow, extrapolated, across, down;
    float depth_dual;

    DEVICE void load_terms(const SceneFlowLayer& layer, int at) {
        const int area = layer.params.area();
        brightness = layer.terms[at], depth = layer.terms[area + at];
        steps = layer.terms[2 * area + at];
        const float4 links = layer.terms[3 * area + at];
        link_right = links.y, link_down = links.z;
    }

    DEVICE void load_state(const SceneFlowLayer& layer, int at) {
        const int area = layer.params.area();
        const float4 duals = layer.state[2 * area + at];
        flow = xyz(layer.state[at]), extrapolated = xyz(layer.state[area + at]);
        across = xyz(duals), depth_dual = duals.w, down = xyz(layer.state[3 * area + at]);
    }

    DEVICE void store(const SceneFlowLayer& layer, int at, bool last) {
        if (last) {
            const float4 start = layer.flow[at];
            flow.x = start.x + clamp_unit(flow.x - start.x);
            flow.y = start.y + clamp_unit(flow.y - start.y);
        }
        const int area = layer.params.area();
        layer.next_state[at] = with_w(flow);
        layer.next_state[area + at] = with_w(extrapolated);
        layer.next_state[2 * area + at] = with_w(across, depth_dual);
        layer.next_state[3 * area + at] = with_w(down);
    }

    DEVICE void update_tv_dual(float& x, float& y, float dx, float dy, float step) const {
        x = link_right > 0.0f ? x + dx * step : 0.0f;
        y = link_down > 0.0f ? y + dy * step : 0.0f;
        const float scale = unit_disc_scale(x * x + y * y);
        x *= scale, y *= scale;
    }

    DEVICE void dual_step(const LevelParams& params, float3 right, float3 below) {
        const float3 dx = right - extrapolated, dy = below - extrapolated;
        update_tv_dual(across.x, down.x, dx.x, dy.x, params.dual_step[0]);
        update_tv_dual(across.y, down.y, dx.y, dy.y, params.dual_step[1]);
        update_tv_dual(across.z, down.z, dx.z, dy.z, params.dual_step[2]);
        const float residual = depth.x * extrapolated.x + depth.y * extrapolated.y + depth.z - extrapolated.z;
        depth_dual = clamp_unit(depth_dual + steps.w * residual);
    }

    DEVICE float3 flux_right() const { return across * link_right; }
    DEVICE float3 flux_down() const { return down * link_down; }

    DEVICE void primal_step(const LevelParams& params, float3 flux_left, float3 flux_up) {
        const float3 divergence = (flux_right() - flux_left) + (flux_down() - flux_up);
        const float weighted_dual = depth.w * depth_dual;
        float3 moved = {flow.x + steps.x * (divergence.x * params.smoothness[0] - weighted_dual * depth.x),
                        flow.y + steps.y * (divergence.y * params.smoothness[1] - weighted_dual * depth.y),
                        flow.z + steps.z * (divergence.z * params.smoothness[2] + weighted_dual)};
        moved.x -= clampf(moved.x, -(steps.x * params.stillness), steps.x * params.stillness);
        moved.y -= clampf(moved.y, -(steps.y * params.stillness), steps.y * params.stillness);
        const float residual = brightness.x * moved.x + brightness.y * moved.y + brightness.z;
        const float share = clamp_unit(residual * brightness.w);
        moved.x -= steps.x * brightness.x * share;
        moved.y -= steps.y * brightness.y * share;
        extrapolated = moved + (moved - flow);
        flow = moved;
    }
};

// The distance from position `at` of a tile to the part that it stores. The image's border needs no halo.
DEVICE int outside_by(int at, int length, int halo, int tile, int tiles) {
    return max(max(tile == 0 ? 0 : halo - at, tile == tiles - 1 ? 0 : at + 1 - (length - halo)), 0);
}

// `iterations` may exceed `halo` only if one tile holds the image.
// `first` and `last` mark the first and the last launch after a linearisation.
template <int ROWS, int MAX_THREADS>
DEVICE void iterate(const SceneFlowLayer& layer, int iterations, int halo, int first, int last) {
    // The slot that stands in for a neighbour outside the tile or the image. It holds zero.
    constexpr int ZERO_SLOT = MAX_THREADS;
    // The first two kinds of plane have one for each row.
    constexpr int EXTRAPOLATED = 0, FLUX_RIGHT = ROWS, FLUX_DOWN = 2 * ROWS;
    __shared__ float4 planes[FLUX_DOWN + 1][MAX_THREADS + 1];
    const LevelParams& params = layer.params;
    const int tile_width = blockDim.x, tile_height = blockDim.y * ROWS;
    const int column = threadIdx.x, row = threadIdx.y * ROWS, own = threadIdx.y * tile_width + column;
    const int x = blockIdx.x * (tile_width - 2 * halo) + column;
    const int y = blockIdx.y * (tile_height - 2 * halo) + row;
    const int width = params.camera.width, at = y * width + x;
    const auto slot = [&](bool exists, int offset) { return Slot(planes, exists ? own + offset : ZERO_SLOT); };
    const auto here = slot(true, 0), left = slot(column > 0, -1), up = slot(row > 0, -tile_width);
    const auto right = slot(column + 1 < tile_width && params.holds(x + 1, y), 1);
    const auto below = slot(row + ROWS < tile_height && params.holds(x, y + ROWS), tile_width);
    const auto outside = [&](int i) { return outside_by(row + i, tile_height, halo, blockIdx.y, gridDim.y); };
    // A row stops iterating once it can no longer affect the stored rows.
    const int needs_reach = params.holds(x, y) ? min(outside(0), outside(ROWS - 1)) : iterations + 1;

    Pixel pixels[ROWS] = {};
    if (first) await_earlier();
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (params.holds(x, y + i)) pixels[i].load_terms(layer, at + i * width);
    }
    if (!first) await_earlier();
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (params.holds(x, y + i)) pixels[i].load_state(layer, at + i * width);
    }
    for (int plane = 0; own == 0 && plane <= FLUX_DOWN; ++plane) planes[plane][ZERO_SLOT] = {};
    for (int i = 0; i < ROWS; ++i) here.put(EXTRAPOLATED + i, pixels[i].extrapolated);
    for (int reach = iterations; reach > 0; --reach) {
        float3 beside[ROWS];
        __syncthreads();
        if (reach >= needs_reach) {
            for (int i = 0; i < ROWS; ++i) beside[i] = right.get(EXTRAPOLATED + i);
            const float3 lower = below.get(EXTRAPOLATED);
#pragma unroll
            for (int i = 0; i < ROWS; ++i) {
                pixels[i].dual_step(params, beside[i], i + 1 < ROWS ? pixels[(i + 1) % ROWS].extrapolated : lower);
            }
            for (int i = 0; i < ROWS; ++i) here.put(FLUX_RIGHT + i, pixels[i].flux_right());
            here.put(FLUX_DOWN, pixels[ROWS - 1].flux_down());
        }
        __syncthreads();
        if (reach >= needs_reach) {
            for (int i = 0; i < ROWS; ++i) beside[i] = left.get(FLUX_RIGHT + i);
            const float3 upper = up.get(FLUX_DOWN);
#pragma unroll
            for (int i = 0; i < ROWS; ++i) pixels[i].primal_step(params, beside[i], i > 0 ? pixels[0].flux_down() : upper);
            for (int i = 0; i < ROWS; ++i) here.put(EXTRAPOLATED + i, pixels[i].extrapolated);
        }
    }
    if (outside_by(column, tile_width, halo, blockIdx.x, gridDim.x) > 0) return;
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (params.holds(x, y + i) && outside(i) == 0) pixels[i].store(layer, at + i * width, last);
    }
}

KERNEL __launch_bounds__(992) iterate_pixels(SceneFlowLayer layer, int iterations, int halo, int first, int last) {
    iterate<1, 992>(layer, iterations, halo, first, last);
}

KERNEL __launch_bounds__(608) iterate_pairs(SceneFlowLayer layer, int iterations, int halo, int first, int last) {
    iterate<2, 608>(layer, iterations, halo, first, last);
}
