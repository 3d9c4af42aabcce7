// Sampling a frame for fusion. Twin of src/vision/fusion/cpu/samples.rs.
#include "correction.cuh"
#include "fusion.cuh"
#include "reduce.cuh"

constexpr float MIN_FACING = 0.12f, SURFACE_SHARE = 0.1f;
constexpr int NORMAL_REACH = 4;

struct Sampling {
    Pinhole full, dense, grid;
    int stride, dense_level, mask_margin;
    float free_floor_m, free_sigmas;
    Model model;
};
static_assert(sizeof(Sampling) == 128);

struct Lookup {
    float2 depth_shift, colour_shift;
    float expected_m, stretch;
};

struct alignas(16) Cell {
    Lookup lookup;
    float3 normal;
    int free, is_masked, padding;
};
static_assert(sizeof(Cell) == 48);

struct Observation {
    float depth_m;
    int2 depth_pixel, colour_pixel;
};

DEVICE Lookup look_up(const Pinhole& full, const Correction& correction, int2 pixel, float expected_m) {
    if (expected_m <= 0.0f) return {};
    const float x = pixel.x, y = pixel.y;
    const float3 point = full.unproject(x, y, expected_m), in_colour = point - correction.carried(full, point, y);
    const float3 in_depth = correction.depth_from_camera.apply(in_colour);
    const float2 colour = zoomed(full, correction.colour_zoom).project(in_colour);
    const float2 depth = zoomed(full, correction.depth_zoom).project(in_depth);
    const float measured_m = in_depth.z / (1.0f + in_depth.z * correction.bias_at(full, depth));
    return {{depth.x - x, depth.y - y}, {colour.x - x, colour.y - y}, expected_m, expected_m / measured_m};
}

KERNEL make_cells(const __grid_constant__ Sampling sampling, const __grid_constant__ Correction correction,
                  const Texel* __restrict__ texels, const int8_t* __restrict__ odds, Cell* cells) {
    const int x = thread_x(), y = thread_y(), width = sampling.dense.width, height = sampling.dense.height;
    if (x >= width || y >= height) return;
    const auto around = [&](int reach, auto visit) {
        for (int row = max(y - reach, 0); row < min(y + reach + 1, height); ++row) {
            for (int column = max(x - reach, 0); column < min(x + reach + 1, width); ++column) visit(row * width + column);
        }
    };
    int is_masked = 0, free_mm = 65535;
    around(sampling.mask_margin, [&](int at) { is_masked |= odds[at] > 0; });
    around(1, [&](int at) { free_mm = min(free_mm, int(texels[at].free_mm)); });
    const float seen_m = free_mm * 1e-3f;
    const float free_m = seen_m - sampling.free_floor_m - sampling.free_sigmas * sampling.model.noise.depth_sigma_m(seen_m);
    const Texel texel = texels[y * width + x];
    const int2 pixel = {x << sampling.dense_level, y << sampling.dense_level};
    cells[y * width + x] = {look_up(sampling.full, correction, pixel, texel.depth_m), texel.normal(),
                            int(clampf(free_m / sampling.model.unit_m(), 0.0f, 65535.0f)), is_masked, 0};
}

DEVICE bool is_same_surface(float depth_m, float other_m) { return fabsf(depth_m - other_m) < SURFACE_SHARE * depth_m; }

struct Depths {
    const Pinhole& full;
    const float* values;

    DEVICE float at(int2 pixel) const { return values[pixel.y * full.width + pixel.x]; }

    DEVICE bool observe(const Lookup& lookup, int2 pixel, Observation& seen) const {
        const auto shifted = [&](float2 shift, int2& out) {
            const float x = pixel.x + shift.x + 0.5f, y = pixel.y + shift.y + 0.5f;
            out = {int(x), int(y)};
            return x >= 0.0f && y >= 0.0f && x < full.width && y < full.height;
        };
        if (!shifted(lookup.depth_shift, seen.depth_pixel) || !shifted(lookup.colour_shift, seen.colour_pixel)) return false;
        seen.depth_m = at(seen.depth_pixel) * lookup.stretch;
        return is_same_surface(seen.depth_m, lookup.expected_m);
    }

    DEVICE bool normal(int2 pixel, float3& normal) const {
        const float depth_m = at(pixel);
        const auto furthest = [&](int right, int down) {
            int2 last = pixel;
            for (int steps = 1; steps <= NORMAL_REACH; ++steps) {
                const int2 next = {pixel.x + steps * right, pixel.y + steps * down};
                const bool is_inside = next.x >= 0 && next.y >= 0 && next.x < full.width && next.y < full.height;
                if (!is_inside || !is_same_surface(depth_m, at(next))) break;
                last = next;
            }
            return full.unproject(last.x, last.y, at(last));
        };
        normal = cross(furthest(0, 1) - furthest(0, -1), furthest(1, 0) - furthest(-1, 0));
        const float length = sqrtf(dot(normal, normal));
        normal = normal * (1.0f / length);
        return length > 0.0f;
    }
};

DEVICE Sample take_sample(const Sampling& sampling, const Correction& correction, const Cell& cell, Depths depths,
                          const uint8_t* colours, const unsigned* lens, int2 pixel) {
    Sample sample = {0, uint16_t(cell.free)};
    if (cell.is_masked) return sample;
    Observation seen;
    float3 normal = cell.normal;
    const bool is_at_edge = !depths.observe(cell.lookup, pixel, seen) || dot(normal, normal) == 0.0f;
    if (is_at_edge && !(depths.observe(look_up(sampling.full, correction, pixel, depths.at(pixel)), pixel, seen) &&
                        depths.normal(seen.depth_pixel, normal))) {
        return sample;
    }
    const float3 ray = sampling.full.unproject(pixel.x, pixel.y, 1.0f);
    const float facing = -dot(normal, ray);
    if (facing >= MIN_FACING * sqrtf(dot(ray, ray)) && seen.depth_m <= sampling.model.max_depth_m) {
        sample.depth = min(int(seen.depth_m / sampling.model.unit_m() + 0.5f), 65535);
        sample.facing = min(int(facing * FACING_SCALE + 0.5f), AT_EDGE - 1) + (is_at_edge ? AT_EDGE : 0);
        const unsigned at = seen.colour_pixel.y * sampling.full.width + seen.colour_pixel.x;
        const uint8_t* colour = colours + 3 * size_t(lens ? lens[at] : at);
        for (int channel = 0; channel < 3; ++channel) sample.colour[channel] = colour[channel];
    }
    return sample;
}

// Each row of a block of threads is a warp.
KERNEL take_samples(const __grid_constant__ Sampling sampling, const __grid_constant__ Correction correction,
                    const Cell* __restrict__ cells, const float* __restrict__ depth_m, const uint8_t* __restrict__ colours,
                    const unsigned* __restrict__ lens, Sample* samples, int* deepest) {
    __shared__ int of_row[8];
    const int x = thread_x(), y = thread_y(), level = sampling.dense_level;
    Sample sample = {};
    if (x < sampling.grid.width && y < sampling.grid.height) {
        const int2 pixel = {x * sampling.stride, y * sampling.stride};
        const auto nearest = [&](int at, int len) { return min((at + (1 << level) / 2) >> level, len - 1); };
        const Cell cell = cells[nearest(pixel.y, sampling.dense.height) * sampling.dense.width + nearest(pixel.x, sampling.dense.width)];
        sample = take_sample(sampling, correction, cell, {sampling.full, depth_m}, colours, lens, pixel);
        samples[y * sampling.grid.width + x] = sample;
    }
    int most = warp_max(max(int(sample.depth), int(sample.free)));
    if (threadIdx.x == 0) of_row[threadIdx.y] = most;
    __syncthreads();
    if (threadIdx.x == 0 && threadIdx.y == 0) {
        for (int own : of_row) most = max(most, own);
        deepest[blockIdx.y * gridDim.x + blockIdx.x] = most;
    }
}
