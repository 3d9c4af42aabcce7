// Cost aggregation and winner-takes-all. Twin of src/vision/stereo/cpu/paths.rs and winner.rs.
//
// A warp walks one line in one direction, and all lines of all directions run at once, each
// direction into a volume of its own. A lane holds the costs of four neighbouring disparities
// (or eight) as pairs of 16 bits: the even ones in one word, and the odd ones in another.
#include "stereo.cuh"

// A batch of steps is prefetched while the one before is aggregated. A block has `WARPS` warps.
constexpr int BATCH = 16, WARPS = 4;

// The minimum of a + b and c in each half, where a + b does not overflow.
DEVICE uint32_t add_then_min(uint32_t a, uint32_t b, uint32_t c) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 12
    return __viaddmin_u16x2(a, b, c);
#else
    return __vminu2(a + b, c);
#endif
}

// Returns the minimum over both halves of all lanes, in both halves.
DEVICE uint32_t warp_min(uint32_t pair) {
    pair = __vminu2(pair, __byte_perm(pair, 0, 0x1032));
#if __CUDA_ARCH__ >= 800
    return __reduce_min_sync(FULL_WARP, pair);
#else
    for (int apart = 16; apart; apart /= 2) pair = min(pair, __shfl_xor_sync(FULL_WARP, pair, apart));
    return pair;
#endif
}

// One step of a line: where its pixel's costs begin, and its brightness and that of the pixel before.
struct LineStep {
    uint32_t chunk, grey, grey_before;
    bool begins;

    // Returns P1 or P2 in both halves. With zero penalties nothing is added, which starts a new path.
    DEVICE uint32_t penalty(const SgmParams& params, bool large) const {
        const uint32_t half_at = large ? params.edge_contrast : 2 * params.edge_contrast;
        const uint32_t divisor = __usad(grey, grey_before, half_at);
        const uint32_t whole = large ? params.large_penalty : params.small_penalty;
        return begins ? 0 : (whole * half_at + divisor / 2) / divisor * 0x10001;
    }
};

// A slanted line that leaves the image comes back at the other side, as a new path. So all lines
// but the rows are equally long.
struct Line {
    int direction, number, dx, dy, steps;

    // The rows come first. Directions are in the order in which 4, 5 and 8 paths use them.
    DEVICE Line(const SgmParams& params, int index) {
        const int later = index - 2 * params.height;
        direction = later < 0 ? index / params.height : 2 + later / params.width;
        number = later < 0 ? index % params.height : later % params.width;
        const int compass = params.paths == 4 && direction == 3 ? 5 : direction;
        dx = compass < 2 ? 1 - 2 * compass : (compass - 1) % 3 - 1;
        dy = compass < 2 ? 0 : compass < 5 ? 1 : -1;
        steps = dy ? params.height : params.width;
    }

    DEVICE LineStep step_at(const SgmParams& params, const uint8_t* __restrict__ left, int step) const {
        step = min(step, steps - 1);
        const int y = dy == 0 ? number : dy > 0 ? step : params.height - 1 - step;
        const int along = (dy ? number : 0) + (dx ? step : 0), wrapped = unsigned(along) % params.width;
        const int x = dx < 0 ? params.width - 1 - wrapped : wrapped, at = y * params.width + x;
        const bool begins = step == 0 || (dx && wrapped == 0);
        return {uint32_t(at) * (params.stride / 16), left[at], left[begins ? at : at - dy * params.width - dx], begins};
    }
};

// A path's costs at its latest pixel.
template <int WORDS>
struct PathCosts {
    uint32_t even[WORDS] = {}, odd[WORDS] = {}, previous_min = 0;

    // Extends the path to a pixel, and replaces this lane's matching costs there with the path's costs.
    DEVICE void step(int lane, bool used, uint32_t small, uint32_t large, uint32_t* costs) {
        // The outermost disparities stand in for their own missing neighbours, which changes nothing.
        const uint32_t pick_lower = lane == 0 ? 0x5454 : 0x5432, pick_higher = lane == 31 ? 0x3232 : 0x5432;
        const uint32_t above = __shfl_down_sync(FULL_WARP, even[0], 1);
        uint32_t below = __shfl_up_sync(FULL_WARP, odd[WORDS - 1], 1), minimum = 0;
#pragma unroll
        for (int w = 0; w < WORDS; ++w) {
            const bool last = w == WORDS - 1;
            const uint32_t lower = __byte_perm(below, odd[w], w == 0 ? pick_lower : 0x5432);
            const uint32_t higher =
                __byte_perm(even[w], last ? above : even[(w + 1) % WORDS], last ? pick_higher : 0x5432);
            const uint32_t to_even = add_then_min(__vminu2(lower, odd[w]), small, even[w]);
            const uint32_t to_odd = add_then_min(__vminu2(higher, even[w]), small, odd[w]);
            const uint32_t own = used ? costs[w] : PADDING_COST * 0x01010101u;
            below = odd[w];
            even[w] = __vminu2(to_even - previous_min, large) + (own & 0x00ff00ff);
            odd[w] = __vminu2(to_odd - previous_min, large) + __byte_perm(own, 0, 0x4341);
            minimum = w == 0 ? __vminu2(even[w], odd[w]) : __vminu2(minimum, __vminu2(even[w], odd[w]));
            // Only padding overflows its byte.
            costs[w] = __byte_perm(even[w], odd[w], 0x6240);
        }
        previous_min = warp_min(minimum);
    }
};

// Costs are loaded and stored in chunks of 16 bytes, through a tile of shared memory for each batch.
template <int WORDS>
DEVICE void aggregate(const SgmParams& params, const uint8_t* __restrict__ left, const uint4* __restrict__ costs,
                 uint4* __restrict__ paths) {
    constexpr int PARTS = 8 * WORDS, ROUNDS = BATCH * PARTS / 32;
    __shared__ uint4 tiles[WARPS][BATCH * PARTS];
    const int lane = threadIdx.x % 32, part = lane % PARTS;
    // The shuffle tells the compiler that the value is warp-uniform.
    const Line line(params, __shfl_sync(FULL_WARP, thread_x() / 32, 0));
    await_earlier();
    if (line.direction >= params.paths) return;
    paths += size_t(line.direction) * (params.words() / 4);
    const bool used = 4 * WORDS * lane < params.stride, carries = 16 * part < params.stride;
    const auto step_of = [&](int round) { return (32 * round + lane) / PARTS; };
    const auto chunk_of = [&](const LineStep& step_at, int round) { return __shfl_sync(FULL_WARP, step_at.chunk, step_of(round)) + part; };
    uint4 prefetched[ROUNDS] = {}, *tile = tiles[threadIdx.x / 32];
    const auto fetch = [&](const LineStep& step_at) {
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            const uint32_t chunk = chunk_of(step_at, round);
            if (carries) prefetched[round] = __ldcg(costs + chunk);
        }
    };

    // Each half of the warp works out a batch's steps, and one of the two penalties.
    PathCosts<WORDS> front;
    LineStep now = line.step_at(params, left, lane % BATCH);
    fetch(now);
    for (int done = 0; done < line.steps; done += BATCH) {
        const uint32_t penalty = now.penalty(params, lane >= BATCH);
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) tile[32 * round + lane] = prefetched[round];
        const LineStep next = line.step_at(params, left, done + BATCH + lane % BATCH);
        fetch(next);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const uint32_t small = __shfl_sync(FULL_WARP, penalty, i), large = __shfl_sync(FULL_WARP, penalty, BATCH + i);
            front.step(lane, used, small, large, reinterpret_cast<uint32_t*>(tile + i * PARTS) + WORDS * lane);
        }
        __syncwarp();
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            const uint32_t chunk = chunk_of(now, round);
            // A streaming store leaves the cache to the matching costs.
            if (carries && done + step_of(round) < line.steps) __stcs(paths + chunk, tile[32 * round + lane]);
        }
        now = next;
    }
}

// This limits the registers so that an H100 holds all the lines of a 640x480 image at once. Turing
// holds no more than 32 warps a multiprocessor anyway.
#if __CUDA_ARCH__ >= 800
constexpr int RESIDENT_BLOCKS = 10;
#else
constexpr int RESIDENT_BLOCKS = 8;
#endif

KERNEL __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS)
aggregate_128(SgmParams params, const uint8_t* __restrict__ left, const uint4* __restrict__ costs, uint4* __restrict__ paths) {
    aggregate<1>(params, left, costs, paths);
}

KERNEL aggregate_256(SgmParams params, const uint8_t* __restrict__ left, const uint4* __restrict__ costs,
                uint4* __restrict__ paths) {
    aggregate<2>(params, left, costs, paths);
}

// `group` neighbouring threads, a power of two, share a pixel and take 16 disparities each.
KERNEL choose_winners(SgmParams params, int group, const uint4* paths, uint16_t* __restrict__ winners,
                      uint32_t* right_best) {
    await_earlier();
    const int shift = __ffs(group) - 1, pixel = thread_x() >> shift, first = (thread_x() & (group - 1)) * 16;
    const bool inside = pixel < params.width * params.height;
    const int own = inside ? params.disparities - first : 0;
    uint32_t even[4] = {}, odd[4] = {};
    uint4 loaded[8];
#pragma unroll
    for (int path = 0; path < 8; ++path) {
        const size_t at = size_t(path) * (params.words() / 4) + pixel * (params.stride / 16) + first / 16;
        loaded[path] = own > 0 && path < params.paths ? __ldcs(paths + at) : uint4{};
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
    uint32_t second_best = 0xffff, before = 0, after = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const int apart = first - winner + i;
        if (apart == -1) before = sums[i];
        if (apart == 1) after = sums[i];
        if (unsigned(apart + 1) > 2) second_best = min(second_best, sums[i]);
    }
    second_best = over_group(second_best, lesser);
    const uint32_t beside = over_group(before | after << 16, [](uint32_t a, uint32_t b) { return a | b; });
    if (!inside || first) return;

    int steps = HOLE;
    if (winner <= pixel % params.width) {
        atomicMin(&right_best[pixel - winner], key);
        if (second_best * (100 - params.uniqueness_percent) >= 100 * best) steps = winner * STEPS;
    }
    if (steps != HOLE && params.sub_pixel && winner > 0 && winner + 1 < params.disparities) {
        const int low = beside & 0xffff, high = beside >> 16;
        steps += clampi(STEPS / 2 * (low - high) / (max(low, high) - best), 1 - STEPS / 2, STEPS / 2 - 1);
    }
    winners[pixel] = steps;
}
