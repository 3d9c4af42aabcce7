// PatchMatch. Twin of src/vision/flow/cpu/search.rs.
//
// Eight threads share a pixel, each with a column of its patch. A warp stays converged throughout,
// so threads past the image work on its last pixel and write nothing.
#include "flow.cuh"
#include "hash.cuh"

using namespace flow;

constexpr int COLOUR_CAP = 45, CENSUS_CAP = 4, MIN_WEIGHT = 4;
constexpr float SMOOTH_CONFIDENCE = 0.99f, SMOOTH_MARGIN = 4.0f, MAX_SMOOTH_COST = 38.0f;
constexpr float NEAR_SHARE = 0.5f, WIDE_SHARE = 0.3f, VAGUE_RISE = 6.0f;

DEVICE BestMatch no_match() { return {INT16_MIN, INT16_MIN, FLT_MAX}; }

// The largest difference in red, green or blue.
DEVICE int distance(uint32_t a, uint32_t b) {
    const uint32_t apart = __vabsdiffu4(a, b);
    return max(max(apart & 255, __byte_perm(apart, 0, 0x4441)), __byte_perm(apart, 0, 0x4442));
}

// The pixel that a thread works on.
struct Pixel {
    int x, y;
    bool writes;

    DEVICE Pixel(const FlowLayer& layer) {
        x = min(thread_x() / PATCH_SIDE, layer.width - 1), y = min(thread_y(), layer.height - 1);
        writes = thread_x() == x * PATCH_SIDE && thread_y() == y;
    }
};

template <int SPACING>
struct SourcePatch {
    uint32_t own[PATCH_SIDE];
    int support[PATCH_SIDE];
    const uint32_t* target;
    int x, y, width, height, stride, column;

    DEVICE SourcePatch(const FlowLayer& layer, const SupportWeights& weights, int source, int x, int y)
        : target(layer.bytes_at(1 - source, x, y)), x(x), y(y), width(layer.width),
          height(layer.height), stride(layer.bordered_width()),
          column((int(threadIdx.x % PATCH_SIDE) - PATCH_CENTRE) * SPACING) {
        const uint32_t* centre = layer.bytes_at(source, x, y);
#pragma unroll
        for (int row = 0; row < PATCH_SIDE; ++row) {
            // Indexing a parameter by the thread would copy it to local memory.
            uint32_t words[2];
            memcpy(words, weights.weights + row * PATCH_SIDE, sizeof(words));
            const int weight = __byte_perm(words[0], words[1], threadIdx.x % PATCH_SIDE) & 255;
            own[row] = centre[(row - PATCH_CENTRE) * SPACING * stride + column];
            support[row] = weight - distance(own[row], *centre);
        }
    }

    DEVICE int2 clamp_flow(int u, int v) const {
        return {clampi(u, -x, width - 1 - x), clampi(v, -y, height - 1 - y)};
    }

    DEVICE float cost(int2 flow) const {
        const uint32_t* centre = target + flow.y * stride + flow.x;
        const uint32_t middle = *centre;
        int sum = 0, total = 0;
#pragma unroll
        for (int row = 0; row < PATCH_SIDE; ++row) {
            const uint32_t other = centre[(row - PATCH_CENTRE) * SPACING * stride + column];
            const int census = min(__popc((own[row] ^ other) & 0xff000000u), CENSUS_CAP);
            const int error = min(distance(own[row], other), COLOUR_CAP) + 16 * census;
            const int weight = max(support[row] - distance(other, middle), MIN_WEIGHT);
            sum += weight * weight * error, total += weight * weight;
        }
#pragma unroll
        for (int step = 1; step < PATCH_SIDE; step *= 2) {
            sum += __shfl_xor_sync(FULL_WARP, sum, step);
            total += __shfl_xor_sync(FULL_WARP, total, step);
        }
        return float(sum) / float(total);
    }

    DEVICE void try_flow(int u, int v, BestMatch& best) const {
        const int2 flow = clamp_flow(u, v);
        if (!__any_sync(FULL_WARP, flow.x != best.u || flow.y != best.v)) return;
        const float found = cost(flow);
        if (found < best.cost) best = {int16_t(flow.x), int16_t(flow.y), found};
    }
};

// The offset of the pixel itself, then those of its neighbours left, right, above and below.
DEVICE int2 cross(int i) { return {(i == 2) - (i == 1), (i == 4) - (i == 3)}; }

// The grid's z is the direction. `previous` is the level of the round before.
KERNEL search(FlowLayer layer, FlowLayer previous, SupportWeights support, SearchRound round) {
    await_earlier();
    const Pixel pixel(layer);
    const int x = pixel.x, y = pixel.y, at = y * layer.width + x, scale = 1 << round.shift;
    const SourcePatch<1> patch(layer, support, blockIdx.z, x, y);
    const BestMatch* known = previous.best + blockIdx.z * previous.area();
    BestMatch best = round.starts_level ? no_match() : known[at];
#pragma unroll 1
    for (int i = 0; i < 5; ++i) {
        const int2 side = cross(i);
        const int near = previous.at((x >> round.shift) + side.x * round.jump,
                                    (y >> round.shift) + side.y * round.jump);
        const BestMatch other = round.starts_level > round.shift ? BestMatch{} : known[near];
        patch.try_flow(other.u * scale, other.v * scale, best);
    }
    uint32_t bits = hash(round.seed ^ at);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int radius = round.radii[i];
        const auto part = [&](uint32_t of) { return int(of * (2 * radius + 1) >> 16) - radius; };
        patch.try_flow(best.u + part(bits & 0xffff), best.v + part(bits >> 16), best);
        bits = hash(bits);
    }
    if (pixel.writes) layer.next_best[blockIdx.z * layer.area() + at] = best;
}

// The forward-backward check, with one thread for each pixel.
KERNEL cross_check(FlowLayer layer, int tolerance_px) {
    await_earlier();
    const int x = thread_x(), y = thread_y();
    if (!layer.holds(x, y)) return;
    const BestMatch there = layer.best[layer.at(x, y)];
    const int to_x = x + there.u, to_y = y + there.v;
    const BestMatch back = layer.best[layer.area() + layer.at(to_x, to_y)];
    const bool inside = to_x > 0 && to_y > 0 && to_x < layer.width - 1 && to_y < layer.height - 1;
    const bool consistent = max(abs(there.u + back.u), abs(there.v + back.v)) <= tolerance_px;
    layer.field[layer.at(x, y)] = {float(there.u), float(there.v), float(inside && consistent), 0.0f};
}

DEVICE BestMatch best_around(const SourcePatch<1>& patch, float u, float v, int reach) {
    const int left = int(floorf(u)) + 1 - reach, top = int(floorf(v)) + 1 - reach, side = 2 * reach;
    BestMatch best = no_match();
#pragma unroll 1
    for (int at = 0; at < side * side; ++at) patch.try_flow(left + at % side, top + at / side, best);
    return best;
}

// A warp searches as a whole, since its threads exchange their sums.
KERNEL prefer_smooth(FlowLayer layer, FlowLayer coarser, SupportWeights support) {
    const Pixel pixel(layer);
    const int at = layer.at(pixel.x, pixel.y);
    const float4 parent = coarser.field[coarser.at(pixel.x / 2, pixel.y / 2)];
    const float u = 2.0f * parent.x, v = 2.0f * parent.y;
    float4 own = layer.field[at];
    const SourcePatch<1> patch(layer, support, 0, pixel.x, pixel.y);
    const float cost = layer.best[at].cost;
    const float across = patch.cost(patch.clamp_flow(int(own.x) + 1, int(own.y))) - cost;
    const float down = patch.cost(patch.clamp_flow(int(own.x), int(own.y) + 1)) - cost;
    bool is_in_doubt = own.z < 1.0f || fmaxf(fabsf(own.x - u), fabsf(own.y - v)) > 2.0f;
    if (!is_in_doubt && fminf(across, down) < VAGUE_RISE) own.x = u, own.y = v;
    if (__any_sync(FULL_WARP, is_in_doubt)) {
        const float rise = fmaxf(across, down);
        const BestMatch near = best_around(patch, u, v, 1);
        if (is_in_doubt && near.cost < fminf(cost + SMOOTH_MARGIN + NEAR_SHARE * rise, MAX_SMOOTH_COST)) {
            own = {u, v, SMOOTH_CONFIDENCE, 0.0f}, is_in_doubt = false;
        }
        if (__any_sync(FULL_WARP, is_in_doubt)) {
            const BestMatch wide = best_around(patch, u, v, 2);
            if (is_in_doubt && wide.cost < fminf(cost + WIDE_SHARE * rise, MAX_SMOOTH_COST)) {
                own = {float(wide.u), float(wide.v), SMOOTH_CONFIDENCE, 0.0f};
            }
        }
    }
    if (pixel.writes) layer.spare[at] = own;
}

KERNEL upsample_matches(FlowLayer layer, FlowLayer coarser, SupportWeights support) {
    const Pixel pixel(layer);
    const int x = pixel.x, y = pixel.y;
    const SourcePatch<1> patch(layer, support, 0, x, y);
    BestMatch best = no_match();
#pragma unroll 1
    for (int i = 0; i < 5; ++i) {
        const float4 other = coarser.field[coarser.at(x / 2 + cross(i).x, y / 2 + cross(i).y)];
        patch.try_flow(2 * int(other.x), 2 * int(other.y), best);
    }
    const BestMatch middle = best;
#pragma unroll 1
    for (int i = 0; i < 9; ++i) {
        if (i != 4) patch.try_flow(middle.u + i % 3 - 1, middle.v + i / 3 - 1, best);
    }
    const float4 parent = coarser.field[coarser.at(x / 2, y / 2)];
    if (!pixel.writes) return;
    layer.field[layer.at(x, y)] = parent.z < 1.0f
                                      ? float4{2.0f * parent.x, 2.0f * parent.y, parent.z, 0.0f}
                                      : float4{float(best.u), float(best.v), parent.z, 0.0f};
}

DEVICE float parabola_minimum(float before, float middle, float after) {
    const float curvature = fmaxf(before + after - 2.0f * middle, 1e-3f);
    return clampf(0.25f * (before - after) / curvature, -0.5f, 0.5f);
}

KERNEL sub_pixel(FlowLayer layer, FlowLayer doubled, SupportWeights support) {
    const Pixel pixel(layer);
    const SourcePatch<2> patch(doubled, support, 0, 2 * pixel.x, 2 * pixel.y);
    float4 own = layer.field[layer.at(pixel.x, pixel.y)];
    float c[9];
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        c[i] = patch.cost(patch.clamp_flow(2 * int(own.x) + i % 3 - 1, 2 * int(own.y) + i / 3 - 1));
    }
    if (own.z >= 1.0f) {
        own.x += parabola_minimum(c[0] + c[3] + c[6], c[1] + c[4] + c[7], c[2] + c[5] + c[8]);
        own.y += parabola_minimum(c[0] + c[1] + c[2], c[3] + c[4] + c[5], c[6] + c[7] + c[8]);
    }
    if (pixel.writes) layer.spare[layer.at(pixel.x, pixel.y)] = own;
}
