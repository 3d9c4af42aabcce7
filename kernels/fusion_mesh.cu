// The mesh of a block of voxels, with a thread for each cell. Twin of src/vision/fusion/cpu/surface_nets.rs.
#include "frame.cuh"
#include "fusion.cuh"

constexpr int CELL_SIDE = 9, CELLS = 729, TILE_SIDE = 10, CORNERS = 1000, MIN_CORNERS = 4, THREADS = 736, MAX_TRIANGLES = 6 * BLOCK_VOXELS;
constexpr float MAX_RISE_VOXELS = 2.5f;
constexpr unsigned ABSENT = 0xffffffffu, NO_VERTEX = 0xffffu;

struct Neighbourhood {
    int key[3];
    unsigned slots[27];
};

struct NetVertex {
    float position_m[3];
    int16_t normal[3];
    uint16_t cell;
    uint8_t colour[3], frames;
};
static_assert(sizeof(NetVertex) == 24);

struct alignas(8) Corner {
    float distance_m;
    uint8_t colour[3], frames;
};

DEVICE int cell_step(int axis) { return axis == 0 ? 1 : axis == 1 ? CELL_SIDE : CELL_SIDE * CELL_SIDE; }
DEVICE int tile_step(int axis) { return axis == 0 ? 1 : axis == 1 ? TILE_SIDE : TILE_SIDE * TILE_SIDE; }

DEVICE bool crosses(const Model& model, Corner low, Corner high) {
    return (low.distance_m < 0.0f) != (high.distance_m < 0.0f) && fabsf(high.distance_m - low.distance_m) < MAX_RISE_VOXELS * model.voxel_m;
}

DEVICE Corner load_corner(const Model& model, const Neighbourhood& block, const Voxel* voxels, int index) {
    const int x = index % 10 + 7, y = index / 10 % 10 + 7, z = index / 100 + 7;
    const unsigned slot = block.slots[x / 8 + 3 * (y / 8) + 9 * (z / 8)];
    if (slot != ABSENT) {
        const Voxel voxel = voxels[size_t(slot) * BLOCK_VOXELS + x % 8 + 8 * (y % 8) + 64 * (z % 8)];
        const auto level = [&](int channel) { return uint8_t((voxel.colour[channel] + 128) >> 8); };
        if (voxel.is_static(model) || voxel.was_always_free(model)) {
            return {voxel.distance_m, {level(0), level(1), level(2)}, voxel.near};
        }
        return {nanf(""), {}, voxel.was_emptied(model)};
    }
    return {nanf("")};
}

// `at` is the cell's lowest voxel in the whole volume, and `tile` begins at that corner.
DEVICE bool find_vertex(const Model& model, const Corner* tile, const int (&at)[3], NetVertex& vertex) {
    Corner corners[8];
    int behind = 0, ahead = 0, frames = 0;
#pragma unroll
    for (int bits = 0; bits < 8; ++bits) {
        corners[bits] = tile[(bits & 1) + (bits >> 1 & 1) * tile_step(1) + (bits >> 2) * tile_step(2)];
        if (isnan(corners[bits].distance_m) && corners[bits].frames > 0) return false;
        behind += corners[bits].distance_m < 0.0f;
        ahead += corners[bits].distance_m >= 0.0f;
        frames = max(frames, int(corners[bits].frames));
    }
    if (behind == 0 || ahead == 0 || behind + ahead < MIN_CORNERS) return false;
    float position[3] = {}, gradient[3] = {}, edges[3] = {}, colour[3] = {}, count = 0.0f;
#pragma unroll
    for (int bits = 0; bits < 8; ++bits) {
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            if (bits >> axis & 1) continue;
            const Corner low = corners[bits], high = corners[bits | 1 << axis];
            const float rise_m = high.distance_m - low.distance_m;
            const bool is_crossed = crosses(model, low, high);
            if (is_crossed || (low.frames > 0 && high.frames > 0)) gradient[axis] += rise_m, edges[axis] += 1.0f;
            if (!is_crossed) continue;
            const float share = low.distance_m / (low.distance_m - high.distance_m);
#pragma unroll
            for (int own = 0; own < 3; ++own) {
                position[own] += own == axis ? share : float(bits >> own & 1);
                const float from = (low.frames > 0 ? low : high).colour[own], to = (high.frames > 0 ? high : low).colour[own];
                colour[own] += from + share * (to - from);
            }
            count += 1.0f;
        }
    }
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) gradient[axis] /= fmaxf(edges[axis], 1.0f);
    const float length = sqrtf(gradient[0] * gradient[0] + gradient[1] * gradient[1] + gradient[2] * gradient[2]);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        vertex.position_m[axis] = (float(at[axis]) + position[axis] / count) * model.voxel_m;
        vertex.normal[axis] = int(gradient[axis] / length * NORMAL_SCALE);
        vertex.colour[axis] = int(colour[axis] / count + 0.5f);
    }
    vertex.frames = frames;
    return length > 1e-12f && count > 0.0f;
}

// The sum of `own` over the threads before this one, and over all. A barrier must come between two calls.
DEVICE int2 prefix_sum(int own) {
    __shared__ int of_warp[THREADS / 32];
    int sum = own;
    for (int step = 1; step < 32; step *= 2) {
        const int earlier = __shfl_up_sync(FULL_WARP, sum, step);
        if (threadIdx.x % 32 >= step) sum += earlier;
    }
    if (threadIdx.x % 32 == 31) of_warp[threadIdx.x / 32] = sum;
    __syncthreads();
    int2 sums = {sum - own, 0};
    for (int warp = 0; warp < THREADS / 32; ++warp) {
        if (warp < threadIdx.x / 32) sums.x += of_warp[warp];
        sums.y += of_warp[warp];
    }
    return sums;
}

// The results are gathered in shared memory, since they cross the bus best in whole lines.
KERNEL __launch_bounds__(THREADS) mesh(Model model, const Neighbourhood* blocks, const Voxel* __restrict__ voxels, int2* counts,
                                       unsigned* all_vertices, unsigned* all_triangles) {
    __shared__ Neighbourhood block;
    __shared__ Corner tile[CORNERS];
    __shared__ NetVertex vertices[CELLS];
    __shared__ uint16_t ranks[CELLS];
    __shared__ unsigned triangles[MAX_TRIANGLES * 3 / 2];
    const int cell = threadIdx.x;
    if (cell < 30) reinterpret_cast<unsigned*>(&block)[cell] = reinterpret_cast<const unsigned*>(blocks + blockIdx.x)[cell];
    __syncthreads();
    for (int index = cell; index < CORNERS; index += THREADS) tile[index] = load_corner(model, block, voxels, index);
    __syncthreads();

    const int x = cell % CELL_SIDE, y = cell / CELL_SIDE % CELL_SIDE, z = cell / (CELL_SIDE * CELL_SIDE);
    const int corner = x + y * tile_step(1) + z * tile_step(2);
    const int at[3] = {block.key[0] * BLOCK_SIDE + x - 1, block.key[1] * BLOCK_SIDE + y - 1, block.key[2] * BLOCK_SIDE + z - 1};
    NetVertex vertex;
    vertex.cell = cell;
    const bool has_vertex = cell < CELLS && find_vertex(model, tile + corner, at, vertex);
    const int2 rank = prefix_sum(has_vertex);
    if (cell < CELLS) ranks[cell] = has_vertex ? rank.x : NO_VERTEX;
    if (has_vertex) vertices[rank.x] = vertex;
    __syncthreads();

    const auto squared = [&](unsigned from, unsigned to) {
        const float *a = vertices[from].position_m, *b = vertices[to].position_m;
        const float3 line = {b[0] - a[0], b[1] - a[1], b[2] - a[2]};
        return dot(line, line);
    };
    // Two triangles are three words.
    uint3 quads[3];
    bool has_quad[3] = {};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        if (!has_vertex || x == 0 || y == 0 || z == 0) continue;
        const bool is_behind = tile[corner].distance_m < 0.0f;
        const int u = cell_step((axis + (is_behind ? 1 : 2)) % 3), v = cell_step((axis + (is_behind ? 2 : 1)) % 3);
        const unsigned a = ranks[cell], b = ranks[cell - u], c = ranks[cell - u - v], d = ranks[cell - v];
        has_quad[axis] = crosses(model, tile[corner], tile[corner + tile_step(axis)]) && max(b, max(c, d)) != NO_VERTEX;
        if (!has_quad[axis]) continue;
        quads[axis] = squared(a, c) <= squared(b, d) ? uint3{a | b << 16, c | a << 16, c | d << 16}
                                                     : uint3{a | b << 16, d | b << 16, c | d << 16};
    }
    int2 place = prefix_sum(has_quad[0] + has_quad[1] + has_quad[2]);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        if (has_quad[axis]) reinterpret_cast<uint3*>(triangles)[place.x++] = quads[axis];
    }
    __syncthreads();

    for (int word = cell; word < 6 * rank.y; word += THREADS) {
        all_vertices[blockIdx.x * 6 * CELLS + word] = reinterpret_cast<const unsigned*>(vertices)[word];
    }
    for (int word = cell; word < 3 * place.y; word += THREADS) all_triangles[blockIdx.x * (MAX_TRIANGLES * 3 / 2) + word] = triangles[word];
    if (cell == 0) counts[blockIdx.x] = {rank.y, 2 * place.y};
}
