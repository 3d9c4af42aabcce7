// Twin of src/vision/matching/cpu.rs. `views` holds the source, then each pair's target.
#include "pair.cuh"

constexpr int INDEX_BITS = 11, ROWS_PER_WARP = 64, NEAREST_WARPS = 16, SORT_THREADS = 512;
constexpr unsigned INDEX_MASK = MAX_KEYPOINTS - 1;

struct MatchParams {
    float max_distance, max_ratio;
    int max_matches;
};
static_assert(sizeof(MatchParams) == 12);

DEVICE int index_of(unsigned key) { return INDEX_MASK - (key & INDEX_MASK); }

struct alignas(8) Nearest {
    unsigned best, second;

    DEVICE void offer(unsigned key) {
        second = max(second, min(best, key));
        best = max(best, key);
    }
    DEVICE void offer(unsigned a, unsigned b) {
        const unsigned high = max(a, b);
        second = max(max(second, min(a, b)), min(best, high));
        best = max(best, high);
    }
    DEVICE void merge(Nearest other) {
        offer(other.best);
        second = max(second, other.second);
    }
    DEVICE bool is_distinct(const MatchParams& params) const {
        const auto squared_distance = [](unsigned key) {
            return fmaxf(2.0f - (key >> INDEX_BITS) * (2.0f / (DESCRIPTOR_NORM * DESCRIPTOR_NORM)), 0.002f);
        };
        const float nearest = squared_distance(best);
        return nearest < params.max_distance * params.max_distance &&
               nearest < params.max_ratio * params.max_ratio * squared_distance(second);
    }
};

// A lane's quarter of a descriptor. The tensor cores expect other bytes of each lane, but a dot
// product does not mind their order as long as both sides share it.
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

// A source keypoint whose nearest in the target is distinct. `back` is that one's best key if it is
// distinct too, and otherwise 0.
struct alignas(8) Proposal {
    uint16_t source, target;
    unsigned back;
};
static_assert(sizeof(Proposal) == 8);

// Finds the nearest of `columns` for each of `count` rows, and passes it to `report(row, nearest)`. Row i is
// descriptor `index(i)` of `rows`.
//
// The warps along a block's x share their rows and split the columns, which shortens a small batch. Those
// along its y take other rows of the same columns, which saves a large one most of its reads.
template <typename Index, typename Report>
DEVICE void find_nearest(const FrameView& rows, int count, Index index, const FrameView& columns, Report report) {
    __shared__ Nearest of_warp[NEAREST_WARPS][ROWS_PER_WARP];
    if (blockIdx.x * blockDim.y * ROWS_PER_WARP >= count) return;
    const int first_row = (blockIdx.x * blockDim.y + threadIdx.y) * ROWS_PER_WARP;
    const int splits = blockDim.x / 32, split = threadIdx.x / 32, group = threadIdx.x % 32 / 4;
    constexpr int OWN = ROWS_PER_WARP / 8;
    Quarter own[OWN];
    Nearest found[OWN] = {};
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
            found[i].offer(key(0), key(1));
            found[i + 1].offer(key(2), key(3));
        }
    }
#pragma unroll
    for (int i = 0; i < OWN; ++i) {
        for (int step = 1; step < 4; step *= 2) {
            found[i].merge({__shfl_xor_sync(FULL_WARP, found[i].best, step), __shfl_xor_sync(FULL_WARP, found[i].second, step)});
        }
        if (threadIdx.x % 4 == 0) of_warp[threadIdx.y * splits + split][8 * i + group] = found[i];
    }
    __syncthreads();
    for (int row = threadIdx.x; row < ROWS_PER_WARP && first_row + row < count; row += blockDim.x) {
        Nearest all = {};
        for (int other = 0; other < splits; ++other) all.merge(of_warp[threadIdx.y * splits + other][row]);
        report(first_row + row, all);
    }
}

// The grid is (rows, pair). Lists each pair's proposals, in any order, from the source's first `most` keypoints.
KERNEL __launch_bounds__(32 * NEAREST_WARPS) propose(MatchParams params, const FrameView* views, int most,
                                                     int stride, Proposal* proposals, int* counts) {
    await_earlier();
    const FrameView source = views[0], target = views[1 + blockIdx.y];
    find_nearest(source, min(source.count, most), [](int row) { return row; }, target, [&](int row, Nearest nearest) {
        if (!nearest.is_distinct(params)) return;
        proposals[blockIdx.y * stride + atomicAdd(&counts[blockIdx.y], 1)] = {uint16_t(row), uint16_t(index_of(nearest.best)), 0};
    });
}

// The grid is (proposals, pair). Searches the other way, which only the proposed targets need.
KERNEL __launch_bounds__(32 * NEAREST_WARPS) answer(MatchParams params, const FrameView* __restrict__ views, int stride,
                                                    Proposal* proposals, const int* counts) {
    const FrameView source = views[0], target = views[1 + blockIdx.y];
    await_earlier();
    Proposal* own = proposals + blockIdx.y * stride;
    find_nearest(target, counts[blockIdx.y], [&](int row) { return own[row].target; }, source, [&](int row, Nearest nearest) {
        own[row].back = nearest.is_distinct(params) ? nearest.best : 0;
    });
}

// A thread for each pair. Like `sort_matches`, it leaves the counts at zero for the next run.
KERNEL count_votes(int pairs, int* counts, int* votes) {
    await_earlier();
    if (thread_x() < pairs) votes[thread_x()] = atomicExch(&counts[thread_x()], 0);
}

// A block for each pair. Matches are listed in any order, then each is placed by its key's rank.
KERNEL __launch_bounds__(SORT_THREADS) sort_matches(MatchParams params, const FrameView* __restrict__ views, int stride,
                                                    const Proposal* proposals, int* counts, PairResult* results) {
    __shared__ alignas(16) unsigned keys[MAX_KEYPOINTS];
    __shared__ uint16_t partners[MAX_KEYPOINTS];
    __shared__ int raw, unmasked;
    const FrameView source = views[0], target = views[1 + blockIdx.x];
    await_earlier();
    const int proposed = counts[blockIdx.x];
    if (threadIdx.x == 0) raw = unmasked = 0;
    for (int i = threadIdx.x; i < MAX_KEYPOINTS; i += SORT_THREADS) keys[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < proposed; i += SORT_THREADS) {
        const Proposal own = proposals[blockIdx.x * stride + i];
        if (own.back == 0 || index_of(own.back) != own.source) continue;
        partners[own.source] = own.target;
        atomicAdd(&raw, 1);
        if ((source.keypoint_odds[own.source] <= 0) & (target.keypoint_odds[own.target] <= 0)) keys[atomicAdd(&unmasked, 1)] = own.back;
    }
    __syncthreads();
    PairResult& result = results[blockIdx.x];
    const int count = unmasked;
    for (int i = threadIdx.x; i < count; i += SORT_THREADS) {
        const unsigned key = keys[i];
        int rank = 0;
#pragma unroll 4
        for (int other = 0; other < count; other += 4) {
            const uint4 four = *reinterpret_cast<const uint4*>(&keys[other]);
            rank += (four.x > key) + (four.y > key) + (four.z > key) + (four.w > key);
        }
        if (rank < params.max_matches) {
            result.slots[rank] = {uint16_t(index_of(key)), partners[index_of(key)], 0};
        }
    }
    if (threadIdx.x == 0) {
        counts[blockIdx.x] = 0;
        result.raw = raw;
        result.unmasked = count;
        result.sorted = min(count, params.max_matches);
    }
}
