// Brute-force descriptor matching on the tensor cores. Twin of src/vision/matching/cpu.rs.
// `views` holds the source, then each pair's target.
#include "pair.cuh"

constexpr int INDEX_BITS = 11, ROWS_PER_WARP = 64, NEAREST_WARPS = 16, SORT_THREADS = 512;
constexpr unsigned INDEX_MASK = MAX_KEYPOINTS - 1;

struct MatchParams {
    float max_distance, max_ratio;
    int max_matches;
};
static_assert(sizeof(MatchParams) == 12);

DEVICE int index_of(unsigned key) { return INDEX_MASK - (key & INDEX_MASK); }

// A descriptor's two nearest neighbours, as keys: the dot product above the inverted index.
struct alignas(8) NearestTwo {
    unsigned best, second;

    DEVICE void insert(unsigned key) {
        second = max(second, min(best, key));
        best = max(best, key);
    }
    DEVICE void insert(unsigned a, unsigned b) {
        const unsigned high = max(a, b);
        second = max(max(second, min(a, b)), min(best, high));
        best = max(best, high);
    }
    DEVICE void merge(NearestTwo other) {
        insert(other.best);
        second = max(second, other.second);
    }
    DEVICE bool passes_ratio_test(const MatchParams& params) const {
        const auto squared_distance = [](unsigned key) {
            return fmaxf(2.0f - (key >> INDEX_BITS) * (2.0f / (DESCRIPTOR_NORM * DESCRIPTOR_NORM)), 0.002f);
        };
        const float nearest = squared_distance(best);
        return nearest < params.max_distance * params.max_distance &&
               nearest < params.max_ratio * params.max_ratio * squared_distance(second);
    }
};

// One lane's quarter of a descriptor. The tensor cores expect the bytes in another order, but a dot
// product does not depend on the order as long as both sides share it.
struct Quarter {
    unsigned words[8];

    DEVICE static Quarter load(const FrameView& view, int index) {
        if (index >= view.count) return {};
        const uint4* from = reinterpret_cast<const uint4*>(view.descriptors) + index * 8 + threadIdx.x % 4;
        const uint4 low = __ldg(from), high = __ldg(from + 4);
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
};

// The warp multiplies 16 rows by 8 columns. A lane gets two columns of its `upper` and `lower` row.
DEVICE void multiply(const Quarter& upper, const Quarter& lower, const Quarter& column, int (&dots)[4]) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
    for (int k = 0; k < 8; k += 2) {
        asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+r"(dots[0]), "+r"(dots[1]), "+r"(dots[2]), "+r"(dots[3])
            : "r"(upper.words[k]), "r"(lower.words[k]), "r"(upper.words[k + 1]), "r"(lower.words[k + 1]),
              "r"(column.words[k]), "r"(column.words[k + 1]));
    }
#else
#pragma unroll
    for (int k = 0; k < 16; ++k) {
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+r"(dots[k % 2 * 2]), "+r"(dots[k % 2 * 2 + 1])
            : "r"((k % 2 ? lower : upper).words[k / 2]), "r"(column.words[k / 2]));
    }
#endif
}

// A source keypoint and its nearest neighbour in the target, which passed the ratio test. `backward_key`
// is that neighbour's best key in the source if it passes the test too, and otherwise 0.
struct alignas(8) ForwardMatch {
    uint16_t source, target;
    unsigned backward_key;
};
static_assert(sizeof(ForwardMatch) == 8);

// Finds the two nearest `columns` of each of `count` rows, and calls `report(row, nearest)`. Row i is
// descriptor `index(i)` of `rows`.
//
// The warps along a block's x share their rows and split the columns, which speeds up a small batch. Those
// along its y take other rows of the same columns, which saves a large batch most of its reads.
template <typename Index, typename Report>
DEVICE void find_nearest(const FrameView& rows, int count, Index index, const FrameView& columns, Report report) {
    __shared__ NearestTwo of_warp[NEAREST_WARPS][ROWS_PER_WARP];
    if (blockIdx.x * blockDim.y * ROWS_PER_WARP >= count) return;
    const int first_row = (blockIdx.x * blockDim.y + threadIdx.y) * ROWS_PER_WARP;
    const int splits = blockDim.x / 32, split = threadIdx.x / 32, group = threadIdx.x % 32 / 4;
    constexpr int OWN = ROWS_PER_WARP / 8;
    Quarter own[OWN];
    NearestTwo found[OWN] = {};
#pragma unroll
    for (int i = 0; i < OWN; ++i) own[i] = Quarter::load(rows, index(min(first_row + 8 * i + group, count - 1)));
    Quarter next = Quarter::load(columns, 8 * split + group);
    for (int first = 8 * split; first < columns.count && first_row < count; first += 8 * splits) {
        const Quarter column = next;
        next = Quarter::load(columns, first + 8 * splits + group);
        const unsigned inverted = INDEX_MASK - (first + threadIdx.x % 4 * 2);
#pragma unroll
        for (int i = 0; i < OWN; i += 2) {
            int dots[4] = {};
            multiply(own[i], own[i + 1], column, dots);
            const auto key = [&](int k) { return (unsigned(dots[k]) << INDEX_BITS) + (inverted - k % 2); };
            found[i].insert(key(0), key(1));
            found[i + 1].insert(key(2), key(3));
        }
    }
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        for (int step = 1; step < 4; step *= 2) {
            found[i].merge({__shfl_xor_sync(FULL_WARP, found[i].best, step),
                            __shfl_xor_sync(FULL_WARP, found[i].second, step)});
        }
        if (threadIdx.x % 4 == 0) of_warp[threadIdx.y * splits + split][8 * i + group] = found[i];
    }
    __syncthreads();
    for (int row = threadIdx.x; row < ROWS_PER_WARP && first_row + row < count; row += blockDim.x) {
        NearestTwo all = {};
        for (int other = 0; other < splits; ++other) all.merge(of_warp[threadIdx.y * splits + other][row]);
        report(first_row + row, all);
    }
}

// The grid is (rows, pair). Lists the forward matches of the source's first `max_rows` keypoints, in any order.
KERNEL __launch_bounds__(32 * NEAREST_WARPS) match_forward(MatchParams params, const FrameView* views, int max_rows,
                                                           int stride, ForwardMatch* forward_matches, int* counts) {
    await_earlier();
    const FrameView source = views[0], target = views[1 + blockIdx.y];
    find_nearest(source, min(source.count, max_rows), [](int row) { return row; }, target,
                 [&](int row, NearestTwo nearest) {
        if (!nearest.passes_ratio_test(params)) return;
        forward_matches[blockIdx.y * stride + atomicAdd(&counts[blockIdx.y], 1)] =
            {uint16_t(row), uint16_t(index_of(nearest.best)), 0};
    });
}

// The grid is (forward matches, pair). Searches from the target to the source, for the forward matches only.
KERNEL __launch_bounds__(32 * NEAREST_WARPS) match_backward(MatchParams params, const FrameView* __restrict__ views,
                                                            int stride, ForwardMatch* forward_matches,
                                                            const int* counts) {
    const FrameView source = views[0], target = views[1 + blockIdx.y];
    await_earlier();
    ForwardMatch* own = forward_matches + blockIdx.y * stride;
    find_nearest(target, counts[blockIdx.y], [&](int row) { return own[row].target; }, source,
                 [&](int row, NearestTwo nearest) {
        own[row].backward_key = nearest.passes_ratio_test(params) ? nearest.best : 0;
    });
}

// A thread for each pair. Like `sort_matches`, it leaves the counts at zero for the next run.
KERNEL collect_scores(int pairs, int* counts, int* scores) {
    await_earlier();
    if (thread_x() < pairs) scores[thread_x()] = atomicExch(&counts[thread_x()], 0);
}

// No dot product reaches this bit of a key, so it sorts a match before all masked ones.
constexpr unsigned UNMASKED_BIT = 1u << 31;

// A block for each pair. It lists the mutual matches in any order, and then places each by its key's rank.
KERNEL __launch_bounds__(SORT_THREADS) sort_matches(MatchParams params, const FrameView* __restrict__ views, int stride,
                                                    const ForwardMatch* forward_matches, int* counts,
                                                    PairResult* results) {
    __shared__ alignas(16) unsigned keys[MAX_KEYPOINTS];
    __shared__ uint16_t partners[MAX_KEYPOINTS];
    __shared__ int raw, unmasked;
    const FrameView source = views[0], target = views[1 + blockIdx.x];
    await_earlier();
    const int forward_count = counts[blockIdx.x];
    if (threadIdx.x == 0) raw = unmasked = 0;
    for (int i = threadIdx.x; i < MAX_KEYPOINTS; i += SORT_THREADS) keys[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < forward_count; i += SORT_THREADS) {
        const ForwardMatch own = forward_matches[blockIdx.x * stride + i];
        if (own.backward_key == 0 || index_of(own.backward_key) != own.source) continue;
        const int odds = max(source.keypoint_odds[own.source], target.keypoint_odds[own.target]);
        if (odds == IGNORED) continue;
        partners[own.source] = own.target;
        keys[atomicAdd(&raw, 1)] = own.backward_key | (odds <= 0 ? UNMASKED_BIT : 0);
        if (odds <= 0) atomicAdd(&unmasked, 1);
    }
    __syncthreads();
    PairResult& result = results[blockIdx.x];
    const int count = raw;
    for (int i = threadIdx.x; i < count; i += SORT_THREADS) {
        const unsigned key = keys[i];
        int rank = 0;
#pragma unroll 4
        for (int other = 0; other < count; other += 4) {
            const uint4 four = *reinterpret_cast<const uint4*>(&keys[other]);
            rank += (four.x > key) + (four.y > key) + (four.z > key) + (four.w > key);
        }
        if (rank < MAX_MATCHES) {
            result.slots[rank] = {uint16_t(index_of(key)), partners[index_of(key)], 0};
        }
    }
    if (threadIdx.x == 0) {
        counts[blockIdx.x] = 0;
        result.raw = count;
        result.unmasked = unmasked;
        result.sorted = min(unmasked, params.max_matches);
    }
}
