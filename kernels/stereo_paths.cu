// Twin of src/vision/stereo/cpu/paths.rs and winner.rs.
//
// A warp walks one line in one direction, and all lines of all directions run at once, each
// direction into a volume of its own. A lane holds the costs of four neighbouring disparities
// (or eight) as pairs of 16 bits: the even ones in one word, and the odd ones in another.
#include "stereo.cuh"

// Steps by which loads run ahead of their use.
constexpr int AHEAD = 8;

// The least of a + b and c in each half, where a + b does not overflow.
DEVICE uint32_t add_then_min(uint32_t a, uint32_t b, uint32_t c) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 12
    return __viaddmin_u16x2(a, b, c);
#else
    return __vminu2(a + b, c);
#endif
}

// The least half of any lane, in both halves.
DEVICE uint32_t warp_least(uint32_t pair) {
    pair = __vminu2(pair, __byte_perm(pair, 0, 0x1032));
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(FULL_WARP, pair);
#else
    for (int apart = 16; apart; apart /= 2) pair = min(pair, __shfl_xor_sync(FULL_WARP, pair, apart));
    return pair;
#endif
}

// One step of a line: the first word of its pixel's costs, and the two penalties, a byte each.
struct Stop {
    uint32_t word, penalties;
};

// A slanted line that leaves the image comes back at the other side, as a new path. So all lines
// but the rows are equally long.
struct Line {
    int direction, number, dx, dy, steps;

    // The rows come first. Directions are in the order in which 4, 5 and 8 paths use them.
    DEVICE Line(const Plan& plan, int index) {
        const int later = index - 2 * plan.height;
        direction = later < 0 ? index / plan.height : 2 + later / plan.width;
        number = later < 0 ? index % plan.height : later % plan.width;
        const int way = plan.paths == 4 && direction == 3 ? 5 : direction;
        dx = way < 2 ? 1 - 2 * way : (way - 1) % 3 - 1;
        dy = way < 2 ? 0 : way < 5 ? 1 : -1;
        steps = dy ? plan.height : plan.width;
    }

    DEVICE Stop stop(const Plan& plan, const uint8_t* __restrict__ left, int step) const {
        step = min(step, steps - 1);
        const int y = dy == 0 ? number : dy > 0 ? step : plan.height - 1 - step;
        const int along = (dy ? number : 0) + (dx ? step : 0), turn = unsigned(along) % plan.width;
        const int x = dx < 0 ? plan.width - 1 - turn : turn, at = y * plan.width + x;
        // With no penalties nothing is added, so a path begins afresh.
        const bool begins = step == 0 || (dx && turn == 0);
        const uint32_t contrast = __usad(left[at], left[begins ? at : at - dy * plan.width - dx], 0);
        const auto shrunk = [&](uint32_t penalty, uint32_t half_at) {
            return (penalty * half_at + (half_at + contrast) / 2) / (half_at + contrast);
        };
        const uint32_t penalties = shrunk(plan.small_penalty, 2 * plan.edge_contrast) |
                                   shrunk(plan.large_penalty, plan.edge_contrast) << 8;
        return {uint32_t(at) * (plan.stride / 4), begins ? 0 : penalties};
    }
};

template <int WORDS>
DEVICE void walk(const Plan& plan, const uint8_t* __restrict__ left, const uint32_t* __restrict__ costs,
                 uint32_t* __restrict__ paths) {
    const int lane = threadIdx.x % 32;
    // The shuffle tells the compiler that the whole warp agrees.
    const Line line(plan, __shfl_sync(FULL_WARP, thread_x() / 32, 0));
    if (line.direction >= plan.paths) return;
    const bool used = 4 * WORDS * lane < plan.stride;
    costs += WORDS * lane, paths += size_t(line.direction) * plan.words() + WORDS * lane;
    // The outermost disparities stand in for their own missing neighbours, which changes nothing.
    const uint32_t pick_lower = lane == 0 ? 0x5454 : 0x5432, pick_higher = lane == 31 ? 0x3232 : 0x5432;

    uint32_t even[WORDS] = {}, odd[WORDS] = {}, floor = 0, coming[AHEAD][WORDS];
    const auto load = [&](uint32_t word, uint32_t* into) {
#pragma unroll
        for (int w = 0; w < WORDS; ++w) into[w] = used ? costs[word + w] : ~0u;
    };
    // Each lane works out one of the next 32 steps.
    Stop now = line.stop(plan, left, lane);
#pragma unroll
    for (int i = 0; i < AHEAD; ++i) load(__shfl_sync(FULL_WARP, now.word, i), coming[i]);
    for (int done = 0; done < line.steps; done += 32) {
        const Stop next = line.stop(plan, left, done + 32 + lane);
        const int remaining = used ? line.steps - done : 0;
#pragma unroll
        for (int i = 0; i < 32; ++i) {
            const uint32_t penalties = __shfl_sync(FULL_WARP, now.penalties, i);
            const uint32_t small = __byte_perm(penalties, 0, 0x4040), large = __byte_perm(penalties, 0, 0x4141);
            const uint32_t word = __shfl_sync(FULL_WARP, now.word, i);
            const uint32_t above = __shfl_down_sync(FULL_WARP, even[0], 1);
            uint32_t below = __shfl_up_sync(FULL_WARP, odd[WORDS - 1], 1), least = ~0u;
#pragma unroll
            for (int w = 0; w < WORDS; ++w) {
                const bool last = w == WORDS - 1;
                const uint32_t lower = __byte_perm(below, odd[w], w == 0 ? pick_lower : 0x5432);
                const uint32_t higher = __byte_perm(even[w], last ? above : even[(w + 1) % WORDS],
                                                    last ? pick_higher : 0x5432);
                const uint32_t to_even = add_then_min(__vminu2(lower, odd[w]), small, even[w]);
                const uint32_t to_odd = add_then_min(__vminu2(higher, even[w]), small, odd[w]);
                const uint32_t own = coming[i % AHEAD][w];
                below = odd[w];
                even[w] = __vminu2(to_even - floor, large) + (own & 0x00ff00ff);
                odd[w] = __vminu2(to_odd - floor, large) + __byte_perm(own, 0, 0x4341);
                least = w == 0 ? __vminu2(even[w], odd[w]) : __vminu2(least, __vminu2(even[w], odd[w]));
                // Only padding overflows its byte. Marked as read once, to leave the cache to the costs.
                if (i < remaining) __stcs(paths + word + w, __byte_perm(even[w], odd[w], 0x6240));
            }
            floor = warp_least(least);
            load(__shfl_sync(FULL_WARP, i + AHEAD < 32 ? now.word : next.word, (i + AHEAD) % 32), coming[i % AHEAD]);
        }
        now = next;
    }
}

// Few enough registers that an H100 holds all the lines of a 640x480 image at once.
KERNEL __launch_bounds__(128, 10)
walk_128(Plan plan, const uint8_t* __restrict__ left, const uint32_t* __restrict__ costs, uint32_t* __restrict__ paths) {
    walk<1>(plan, left, costs, paths);
}

KERNEL walk_256(Plan plan, const uint8_t* __restrict__ left, const uint32_t* __restrict__ costs,
                uint32_t* __restrict__ paths) {
    walk<2>(plan, left, costs, paths);
}

// `group` neighbouring threads, a power of two, share a pixel and take 16 disparities each.
KERNEL choose_winners(Plan plan, int group, const uint4* __restrict__ paths, uint16_t* __restrict__ winners,
                      uint32_t* landed) {
    const int shift = __ffs(group) - 1, pixel = thread_x() >> shift, first = (thread_x() & (group - 1)) * 16;
    const bool inside = pixel < plan.width * plan.height;
    const int own = inside ? plan.disparities - first : 0;
    uint32_t even[4] = {}, odd[4] = {};
    uint4 loaded[8];
#pragma unroll
    for (int path = 0; path < 8; ++path) {
        const size_t at = size_t(path) * (plan.words() / 4) + pixel * (plan.stride / 16) + first / 16;
        loaded[path] = own > 0 && path < plan.paths ? __ldcs(paths + at) : uint4{};
    }
#pragma unroll
    for (int path = 0; path < 8; ++path) {
        const uint32_t words[4] = {loaded[path].x, loaded[path].y, loaded[path].z, loaded[path].w};
#pragma unroll
        for (int w = 0; w < 4; ++w) even[w] += words[w] & 0x00ff00ff, odd[w] += __byte_perm(words[w], 0, 0x4341);
    }
    const auto over_group = [&](uint32_t value, auto combine) {
        for (int apart = 1; apart < group; apart *= 2) value = combine(value, __shfl_xor_sync(FULL_WARP, value, apart));
        return value;
    };
    const auto lesser = [](uint32_t a, uint32_t b) { return min(a, b); };

    uint32_t sums[16], key = ~0u;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const uint32_t pair = (i % 2 ? odd : even)[i / 4];
        sums[i] = i >= own ? 0xffff : i & 2 ? pair >> 16 : pair & 0xffff;
        key = min(key, sums[i] * 256 + i);
    }
    key = over_group(key + first, lesser);
    const int best = key >> 8, winner = key & 255;
    uint32_t rival = 0xffff, before = 0, after = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const int apart = first - winner + i;
        if (apart == -1) before = sums[i];
        if (apart == 1) after = sums[i];
        if (unsigned(apart + 1) > 2) rival = min(rival, sums[i]);
    }
    rival = over_group(rival, lesser);
    const uint32_t beside = over_group(before | after << 16, [](uint32_t a, uint32_t b) { return a | b; });
    if (!inside || first) return;

    int steps = HOLE;
    if (winner <= pixel % plan.width) {
        atomicMin(&landed[pixel - winner], key);
        if (rival * (100 - plan.uniqueness_percent) >= 100 * best) steps = winner * STEPS;
    }
    if (steps != HOLE && plan.sub_pixel && winner > 0 && winner + 1 < plan.disparities) {
        const int low = beside & 0xffff, high = beside >> 16;
        steps += clampi(STEPS / 2 * (low - high) / (max(low, high) - best), 1 - STEPS / 2, STEPS / 2 - 1);
    }
    winners[pixel] = steps;
}
