// Optical flow's images and filters. Twin of most of src/vision/flow/cpu.
// In a kernel that processes both images, the grid's z selects the image.
#include "flow.cuh"

using namespace flow;

constexpr float FILLED_CONFIDENCE = 0.039f, OCCLUSION_FALLOFF = 5.0f, MAX_INITIAL_PX = 16384.0f;

KERNEL load(FlowLayer layer, const uchar3* __restrict__ images) {
    const int x = thread_x(), y = thread_y(), at = blockIdx.z * layer.area() + layer.at(x, y);
    if (!layer.holds(x, y)) return;
    const uchar3 pixel = images[at];
    layer.colour[at] = with_luma({float(pixel.x), float(pixel.y), float(pixel.z)});
}

// Every sum is exact, so its order does not matter.
KERNEL soften(FlowLayer layer, const uchar3* __restrict__ images) {
    const int x = thread_x(), y = thread_y(), first = blockIdx.z * layer.area();
    if (!layer.holds(x, y)) return;
    float3 sum = {};
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const int dx = i % 3 - 1, dy = i / 3 - 1;
        const uchar3 pixel = images[first + layer.at(x + dx, y + dy)];
        const float weight = (dx == 0 ? 6 : 1) * (dy == 0 ? 6 : 1) / 64.0f;
        sum = sum + float3{float(pixel.x), float(pixel.y), float(pixel.z)} * weight;
    }
    layer.colour[first + layer.at(x, y)] = with_luma(sum);
}

DEVICE float3 binomial(const float3 (&v)[5]) {
    return (v[0] + v[4]) * 0.0625f + (v[1] + v[3]) * 0.25f + v[2] * 0.375f;
}

KERNEL halve(FlowLayer layer, FlowLayer finer) {
    await_earlier();
    const int x = thread_x(), y = thread_y();
    if (!layer.holds(x, y)) return;
    const float4* image = finer.colour + blockIdx.z * finer.area();
    float3 rows[5], taps[5];
#pragma unroll
    for (int row = 0; row < 5; ++row) {
#pragma unroll
        for (int i = 0; i < 5; ++i) taps[i] = xyz(image[finer.at(2 * x + i - 2, 2 * y + row - 2)]);
        rows[row] = binomial(taps);
    }
    layer.colour[blockIdx.z * layer.area() + layer.at(x, y)] = with_luma(binomial(rows));
}

KERNEL double_images(FlowLayer layer, FlowLayer half) {
    const int x = thread_x(), y = thread_y();
    if (!layer.holds(x, y)) return;
    const float4* image = half.colour + blockIdx.z * half.area();
    float across[4], down[4];
    cubic(0.5f * (x % 2), across);
    cubic(0.5f * (y % 2), down);
    float3 sum = {};
#pragma unroll
    for (int j = 0; j < 4; ++j) {
        float3 row = {};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            row = row + xyz(image[half.at(x / 2 + i - 1, y / 2 + j - 1)]) * across[i];
        }
        sum = sum + row * down[j];
    }
    layer.colour[blockIdx.z * layer.area() + layer.at(x, y)] = with_luma(sum);
}

// One thread handles each pixel, including those of the border.
KERNEL describe(FlowLayer layer) {
    await_earlier();
    const int column = thread_x() - BORDER, row = thread_y() - BORDER;
    if (column >= layer.width + BORDER || row >= layer.height + BORDER) return;
    const int x = clampi(column, 0, layer.width - 1), y = clampi(row, 0, layer.height - 1);
    const float4* image = layer.colour + blockIdx.z * layer.area();
    const float4 own = image[layer.at(x, y)];
    uint32_t census = 0;
#pragma unroll
    for (int bit = 0; bit < 8; ++bit) {
        const int i = bit + (bit >= 4);
        census |= uint32_t(image[layer.at(x + i % 3 - 1, y + i / 3 - 1)].w > own.w) << bit;
    }
    const auto byte = [](float v) { return uint32_t(sqrtf(clampf(v, 0, 255) * 255.0f) + 0.5f); };
    *layer.bytes_at(blockIdx.z, column, row) =
        byte(own.x) | byte(own.y) << 8 | byte(own.z) << 16 | census << 24;
}

KERNEL drop_isolated(FlowLayer layer, NeighbourTest test) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), spacing = test.spacing;
    if (!layer.holds(x, y)) return;
    const float4 own = layer.field[layer.at(x, y)];
    float count = 0.0f;
#pragma unroll
    for (int i = 0; i < 49; ++i) {
        const float4 other =
            layer.field[layer.at(x + (i % 7 - 3) * spacing, y + (i / 7 - 3) * spacing)];
        const float apart = fmaxf(fabsf(other.x - own.x), fabsf(other.y - own.y));
        if (apart <= test.tolerance_px) count += other.z;
    }
    layer.spare[layer.at(x, y)] = {own.x, own.y, count >= test.min_count ? own.z : 0.0f, 0.0f};
}

KERNEL median(FlowLayer layer, MedianFilter filter) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), at = layer.at(x, y);
    if (!layer.holds(x, y)) return;
    float4 own = layer.field[at];
    if (!filter.fills_holes || own.z < 1.0f) {
        const float3 colour = xyz(layer.colour[at]);
        float u[25], v[25], weights[25], total = 0.0f;
#pragma unroll
        for (int i = 0; i < 25; ++i) {
            const int near = layer.at(x + (i % 5 - 2) * filter.spacing, y + (i / 5 - 2) * filter.spacing);
            const float4 other = layer.field[near];
            const float3 apart = xyz(layer.colour[near]) - colour;
            const float distance = dot(apart, apart) * filter.falloff + 1.0f;
            u[i] = other.x, v[i] = other.y, weights[i] = other.z * (1.0f / (distance * distance));
            total += weights[i];
        }
        if (filter.fills_holes ? total * FILLED_CONFIDENCE > own.z : total > 0.0f) {
            own = {weighted_median(u, weights, total * 0.5f),
                   weighted_median(v, weights, total * 0.5f),
                   filter.fills_holes ? total * FILLED_CONFIDENCE : own.z, 0.0f};
        }
    }
    layer.spare[at] = own;
}

KERNEL weigh_occlusion(FlowLayer layer) {
    await_earlier();
    const int x = thread_x(), y = thread_y();
    if (!layer.holds(x, y)) return;
    const auto near = [&](int dx, int dy) { return layer.field[layer.at(x + dx, y + dy)]; };
    const float divergence = (near(1, 0).x - near(-1, 0).x) + (near(0, 1).y - near(0, -1).y);
    const float convergence = fminf(divergence, 0.0f);
    const float confidence = 1.0f / (1.0f + OCCLUSION_FALLOFF * convergence * convergence);
    layer.spare[layer.at(x, y)] = {near(0, 0).x, near(0, 0).y, confidence, 0.0f};
}

KERNEL load_initial(FlowLayer layer, const float2* __restrict__ initial) {
    const int x = thread_x(), y = thread_y(), at = layer.at(x, y);
    if (!layer.holds(x, y)) return;
    const float2 flow = initial[at];
    const bool known = fabsf(flow.x) <= MAX_INITIAL_PX && fabsf(flow.y) <= MAX_INITIAL_PX;
    layer.field[at] = known ? float4{flow.x, flow.y, 1.0f, 0.0f} : float4{};
}

// Subsamples `from` to the layer's size.
KERNEL downsample(FlowLayer layer, GuideField from, float4* out) {
    await_earlier();
    const int x = thread_x(), y = thread_y();
    if (layer.holds(x, y)) out[layer.at(x, y)] = from(x, y);
}

KERNEL upsample(FlowLayer layer, FlowLayer coarser) {
    await_earlier();
    const int x = thread_x(), y = thread_y();
    if (!layer.holds(x, y)) return;
    const auto column = [&](int x) {
        return xyz(coarser.field[coarser.at(x, y / 2)]) +
               xyz(coarser.field[coarser.at(x, (y + 1) / 2)]);
    };
    const float3 sum = column(x / 2) + column((x + 1) / 2);
    layer.field[layer.at(x, y)] = {sum.x * 0.5f, sum.y * 0.5f, sum.z * 0.25f, 0.0f};
}

// Here `matches.shift` is the matches' own level.
KERNEL finish(FlowLayer layer, GuideField matches, float2* vectors, uint8_t* confident) {
    const int x = thread_x(), y = thread_y(), at = layer.at(x, y), level = matches.shift;
    if (!layer.holds(x, y)) return;
    const float4 flow = layer.field[at];
    vectors[at] = {flow.x, flow.y};
    confident[at] =
        layer.in_view(x + flow.x, y + flow.y) &&
        (!matches.field || matches.field[(y >> level) * matches.width + (x >> level)].z >= 1.0f);
}
