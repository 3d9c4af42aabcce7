// SIFT. Twin of src/vision/sift/cpu: detect.rs, fit.rs, mod.rs and describe.rs.
#include "frame.cuh"
#include "reduce.cuh"
#include "sample.cuh"

constexpr int BLURS = 6, MAX_RADIUS = 9, BORDER = 5, BUCKET_PX = 6, CELL = 8;
constexpr int ORIENTATION_BINS = 32, ORIENTATION_SIDE = 12, PATCH_SIDE = 16;
constexpr int TILE_WIDTH = 32, TILE_HEIGHT = 16, TILE_THREADS = 128;
constexpr int RANKED = 16, RANK_THREADS = 256, DESCRIBE_THREADS = 128;
constexpr float SPACING = 0.75f, TAU = 6.28318530717958647692f;

using Key = unsigned long long;

struct Octave {
    int width, height, offset;
};

struct SiftParams {
    Octave octaves[4];
    int octave_count, bucket_columns, bucket_rows, max_keypoints;
    float min_contrast, max_edge_score;
    float sigmas_px[BLURS];
    float taps[BLURS][MAX_RADIUS + 1];
    float directions[ORIENTATION_BINS][2];
    float orientation_window[ORIENTATION_SIDE];
    float cell_weights[4][PATCH_SIDE];
};

// The parameters stay in constant memory, where reading them needs no load instruction.
#define PARAMS const __grid_constant__ SiftParams

// A block's tile. Tiles are numbered consecutively across the octaves.
struct Tile {
    int octave = 0, left, top;

    DEVICE explicit Tile(const SiftParams& params) {
        for (int number = blockIdx.x;; ++octave) {
            const int across = (params.octaves[octave].width + TILE_WIDTH - 1) / TILE_WIDTH;
            const int count = across * ((params.octaves[octave].height + TILE_HEIGHT - 1) / TILE_HEIGHT);
            if (number < count) {
                left = number % across * TILE_WIDTH, top = number / across * TILE_HEIGHT;
                return;
            }
            number -= count;
        }
    }
};

struct Extremum {
    int octave, layer, x, y;

    DEVICE Key key(float strength) const {
        return Key(__float_as_uint(strength)) << 32 | unsigned(octave) << 30 | layer << 28 | y << 14 | x;
    }
    DEVICE static Extremum from_key(Key key) {
        return {int(key >> 30 & 3), int(key >> 28 & 3), int(key & 0x3fff), int(key >> 14 & 0x3fff)};
    }
};

DEVICE constexpr int radius_of(int blur) { return blur < 4 ? blur + 3 : blur + 4; }

// A thread blurs a strip of one column, and then four pixels of a row, in its registers. Also clears
// `candidate_count` for this run, which saves a launch.
KERNEL __launch_bounds__(TILE_THREADS) blur(PARAMS params, const float* intensity,
                                            float* __restrict__ blurs, int* candidate_count) {
    constexpr int STRIP = 8, WIDE = TILE_WIDTH + 2 * MAX_RADIUS, MARGIN = 12;
    static_assert(WIDE * TILE_HEIGHT / STRIP <= TILE_THREADS && TILE_WIDTH * TILE_HEIGHT == 4 * TILE_THREADS);
    __shared__ alignas(16) float columns[BLURS][TILE_HEIGHT][TILE_WIDTH + 2 * MARGIN];
    const Tile tile(params);
    const Octave octave = params.octaves[tile.octave];
    await_earlier();
    if (blockIdx.x == 0 && threadIdx.x == 0) *candidate_count = 0;
    if (const int x = threadIdx.x % WIDE - MAX_RADIUS, top = threadIdx.x / WIDE * STRIP; top < TILE_HEIGHT) {
        const float* column = intensity + octave.offset + clampi(tile.left + x, 0, octave.width - 1);
        float strip[STRIP + 2 * MAX_RADIUS];
#pragma unroll
        for (int i = 0; i < STRIP + 2 * MAX_RADIUS; ++i) {
            strip[i] = column[clampi(tile.top + top + i - MAX_RADIUS, 0, octave.height - 1) * octave.width];
        }
#pragma unroll
        for (int i = 0; i < STRIP * BLURS; ++i) {
            const int y = i / BLURS + MAX_RADIUS, blur = i % BLURS;
            float sum = params.taps[blur][0] * strip[y];
#pragma unroll
            for (int k = 1; k <= MAX_RADIUS; ++k) {
                if (k <= radius_of(blur)) sum += params.taps[blur][k] * (strip[y - k] + strip[y + k]);
            }
            columns[blur][top + i / BLURS][MARGIN + x] = sum;
        }
    }
    __syncthreads();
    const int left = threadIdx.x % (TILE_WIDTH / 4) * 4, y = threadIdx.x / (TILE_WIDTH / 4);
    const int room = octave.width - tile.left - left;
    if (room <= 0 || tile.top + y >= octave.height) return;
    float* out = blurs + (octave.offset + (tile.top + y) * octave.width) * BLURS + tile.left + left;
#pragma unroll
    for (int blur = 0; blur < BLURS; ++blur, out += octave.width) {
        float row[4 + 2 * MARGIN], sums[4];
#pragma unroll
        for (int i = 0; i < 4 + 2 * MARGIN; i += 4) {
            const float4 four = *reinterpret_cast<const float4*>(&columns[blur][y][left + i]);
            row[i] = four.x, row[i + 1] = four.y, row[i + 2] = four.z, row[i + 3] = four.w;
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            sums[i] = params.taps[blur][0] * row[MARGIN + i];
#pragma unroll
            for (int k = 1; k <= MAX_RADIUS; ++k) {
                if (k <= radius_of(blur)) sums[i] += params.taps[blur][k] * (row[MARGIN + i - k] + row[MARGIN + i + k]);
            }
        }
        if (octave.width % 4 == 0) {
            *reinterpret_cast<float4*>(out) = {sums[0], sums[1], sums[2], sums[3]};
        } else {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                if (i < room) out[i] = sums[i];
            }
        }
    }
}

DEVICE float depth_off_edges(const SiftParams& params, const float* depth_m, float x, float y) {
    constexpr int REACH = 3;
    const int width = params.octaves[0].width, at = int(y + 0.5f) * width + int(x + 0.5f);
    const float centre = depth_m[at];
    const auto smooth = [&](int step) {
        const float z = depth_m[at + step];
        return z == 0.0f || fabsf(z - centre) < 0.05f * centre;
    };
    return smooth(-REACH) & smooth(REACH) & smooth(-REACH * width) & smooth(REACH * width) ? centre : 0.0f;
}

// `at(x, y, s)` is the difference of Gaussians at that offset from the extremum.
template <typename At>
DEVICE bool fit(const SiftParams& params, const float* depth_m, Extremum extremum, At at, Keypoint& keypoint) {
    const float twice = 2.0f * at(0, 0, 0);
    const float xx = at(1, 0, 0) + at(-1, 0, 0) - twice;
    const float yy = at(0, 1, 0) + at(0, -1, 0) - twice;
    const float xy = 0.25f * (at(1, 1, 0) - at(-1, 1, 0) - at(1, -1, 0) + at(-1, -1, 0));
    const float determinant = xx * yy - xy * xy;
    if ((xx + yy) * (xx + yy) >= params.max_edge_score * determinant) return false;
    const float ss = at(0, 0, 1) + at(0, 0, -1) - twice;
    const float xs = 0.25f * (at(1, 0, 1) - at(-1, 0, 1) - at(1, 0, -1) + at(-1, 0, -1));
    const float ys = 0.25f * (at(0, 1, 1) - at(0, -1, 1) - at(0, 1, -1) + at(0, -1, -1));
    const float3 gradient = {at(1, 0, 0) - at(-1, 0, 0), at(0, 1, 0) - at(0, -1, 0), at(0, 0, 1) - at(0, 0, -1)};
    const float3 adjugate[3] = {{yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy},
                                {xs * ys - xy * ss, xx * ss - xs * xs, xy * xs - xx * ys},
                                {xy * ys - xs * yy, xy * xs - xx * ys, determinant}};
    const float factor = -0.5f / dot(adjugate[0], {xx, xy, xs});
    const float dx = dot(adjugate[0], gradient) * factor, dy = dot(adjugate[1], gradient) * factor;
    const float ds = dot(adjugate[2], gradient) * factor;
    if (!(fabsf(dx) < 1.0f && fabsf(dy) < 1.0f && fabsf(ds) < 1.0f)) return false;
    const float upscale = 1 << extremum.octave;
    keypoint.x = (extremum.x + dx) * upscale;
    keypoint.y = (extremum.y + dy) * upscale;
    keypoint.scale_px = params.sigmas_px[extremum.layer] * (1.0f + ds * (0.231f + ds * 0.0267f)) * upscale;
    keypoint.depth_m = depth_off_edges(params, depth_m, keypoint.x, keypoint.y);
    return keypoint.depth_m > 0.0f;
}

// A thread looks at four pixels of a column. The few extrema are listed, in any order, and then
// fitted in parallel.
KERNEL __launch_bounds__(TILE_THREADS) scan(PARAMS params, const float* __restrict__ blurs,
                                            const float* __restrict__ depth_m, Key* buckets) {
    await_earlier();
    constexpr int WIDE = TILE_WIDTH + 2, HIGH = TILE_HEIGHT + 2, STRIP = 4, LAYERS = BLURS - 1;
    __shared__ float differences[LAYERS][HIGH][WIDE];
    __shared__ uint16_t extrema[(LAYERS - 2) * TILE_HEIGHT * TILE_WIDTH];
    __shared__ int count;
    const Tile tile(params);
    const Octave octave = params.octaves[tile.octave];
    if (threadIdx.x == 0) count = 0;
#pragma unroll
    for (int first = 0; first < WIDE * HIGH; first += TILE_THREADS) {
        const int i = first + threadIdx.x;
        const int x = clampi(tile.left + i % WIDE - 1, 0, octave.width - 1);
        const int y = clampi(tile.top + i / WIDE - 1, 0, octave.height - 1);
        const float* pixel = blurs + (octave.offset + y * octave.width) * BLURS + x;
#pragma unroll
        for (int layer = 0; layer < LAYERS; ++layer) {
            const float difference = pixel[(layer + 1) * octave.width] - pixel[layer * octave.width];
            if (i < WIDE * HIGH) differences[layer][i / WIDE][i % WIDE] = difference;
        }
    }
    __syncthreads();
    const int column = threadIdx.x % TILE_WIDTH, top = threadIdx.x / TILE_WIDTH * STRIP;
    float high[LAYERS - 2][STRIP + 2], low[LAYERS - 2][STRIP + 2];
#pragma unroll
    for (int row = 0; row < STRIP + 2; ++row) {
        float most[LAYERS], least[LAYERS];
#pragma unroll
        for (int layer = 0; layer < LAYERS; ++layer) {
            const float* three = &differences[layer][top + row][column];
            most[layer] = fmaxf(fmaxf(three[0], three[1]), three[2]);
            least[layer] = fminf(fminf(three[0], three[1]), three[2]);
        }
#pragma unroll
        for (int layer = 0; layer < LAYERS - 2; ++layer) {
            high[layer][row] = fmaxf(fmaxf(most[layer], most[layer + 1]), most[layer + 2]);
            low[layer][row] = fminf(fminf(least[layer], least[layer + 1]), least[layer + 2]);
        }
    }
    unsigned found = 0;
#pragma unroll
    for (int i = 0; i < (LAYERS - 2) * STRIP; ++i) {
        const int layer = i / STRIP, row = i % STRIP;
        const float value = differences[layer + 1][top + row + 1][column + 1];
        const float most = fmaxf(fmaxf(high[layer][row], high[layer][row + 1]), high[layer][row + 2]);
        const float least = fminf(fminf(low[layer][row], low[layer][row + 1]), low[layer][row + 2]);
        if (fabsf(value) >= params.min_contrast && value == (value > 0.0f ? most : least)) found |= 1 << i;
    }
    for (; found; found &= found - 1) {
        const int i = __ffs(found) - 1;
        extrema[atomicAdd(&count, 1)] = (i / STRIP * TILE_HEIGHT + top + i % STRIP) * TILE_WIDTH + column;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += TILE_THREADS) {
        const int x = extrema[i] % TILE_WIDTH, y = extrema[i] / TILE_WIDTH % TILE_HEIGHT;
        const Extremum extremum = {tile.octave, extrema[i] / (TILE_WIDTH * TILE_HEIGHT) + 1, tile.left + x, tile.top + y};
        if (extremum.x < BORDER || extremum.y < BORDER || extremum.x >= octave.width - BORDER || extremum.y >= octave.height - BORDER) continue;
        const auto at = [&](int u, int v, int s) { return differences[extremum.layer + s][y + 1 + v][x + 1 + u]; };
        Keypoint keypoint;
        if (fit(params, depth_m, extremum, at, keypoint)) {
            const int bucket = int(keypoint.y) / BUCKET_PX * params.bucket_columns + int(keypoint.x) / BUCKET_PX;
            atomicMax(&buckets[bucket], extremum.key(fabsf(at(0, 0, 0))));
        }
    }
}

// One block handles each cell. Candidates are listed in any order: only their keys' ranks are used.
KERNEL prioritise(PARAMS params, Key* buckets, Key* candidates, int* candidate_count) {
    await_earlier();
    __shared__ Key cell[CELL * CELL];
    const int x = thread_x(), y = thread_y();
    Key key = 0;
    if (x < params.bucket_columns && y < params.bucket_rows) {
        key = buckets[y * params.bucket_columns + x];
        buckets[y * params.bucket_columns + x] = 0;
    }
    cell[threadIdx.y * CELL + threadIdx.x] = key;
    __syncthreads();
    if (key == 0) return;
    int rank = 0;
    for (Key other : cell) rank += other > key;
    const float priority = __uint_as_float(key >> 32) / (rank + 1);
    candidates[atomicAdd(candidate_count, 1)] = Extremum::from_key(key).key(priority);
}

struct RankedKeypoint {
    Keypoint keypoint;
    Key key;
};

// A block finds the ranks of `RANKED` candidates. Each within the budget is stored at its rank.
KERNEL __launch_bounds__(RANK_THREADS) rank(PARAMS params, const float* __restrict__ blurs, const float* __restrict__ depth_m,
                                            const Key* candidates, const int* candidate_count,
                                            RankedKeypoint* __restrict__ chosen, int* host_count) {
    __shared__ Key own[RANKED];
    __shared__ int ranks[RANKED];
    await_earlier();
    const int count = *candidate_count, index = blockIdx.x * RANKED + threadIdx.x;
    if (index == 0) *host_count = min(count, params.max_keypoints);
    if (blockIdx.x * RANKED >= count) return;
    if (threadIdx.x < RANKED) own[threadIdx.x] = index < count ? candidates[index] : 0, ranks[threadIdx.x] = 0;
    __syncthreads();
    // The first warp fits the keypoints again while the others count.
    Keypoint keypoint;
    if (threadIdx.x >= 32) {
        Key keys[RANKED];
        int ahead[RANKED] = {};
        for (int k = 0; k < RANKED; ++k) keys[k] = own[k];
#pragma unroll 4
        for (int i = threadIdx.x - 32; i < count; i += RANK_THREADS - 32) {
            const Key other = candidates[i];
            for (int k = 0; k < RANKED; ++k) ahead[k] += other > keys[k];
        }
        const int total = warp_totals(ahead);
        if (threadIdx.x % 32 < RANKED) atomicAdd(&ranks[threadIdx.x % 32], total);
    } else if (threadIdx.x < RANKED && index < count) {
        const Extremum extremum = Extremum::from_key(own[threadIdx.x]);
        const Octave octave = params.octaves[extremum.octave];
        const auto at = [&](int x, int y, int s) {
            const float* narrow = blurs + (octave.offset + (extremum.y + y) * octave.width) * BLURS + (extremum.layer + s) * octave.width + extremum.x + x;
            return narrow[octave.width] - narrow[0];
        };
        fit(params, depth_m, extremum, at, keypoint);
    }
    __syncthreads();
    if (threadIdx.x < RANKED && index < count && ranks[threadIdx.x] < params.max_keypoints) {
        chosen[ranks[threadIdx.x]] = {keypoint, own[threadIdx.x]};
    }
}

DEVICE float atan2_turns(float x, float y) {
    const bool steep = fabsf(y) > fabsf(x);
    const float slope = steep ? fabsf(x) / (fabsf(y) + 1e-12f) : fabsf(y) / (fabsf(x) + 1e-12f);
    const float square = slope * slope;
    float angle = slope * (0.158416f + square * (-0.045946f + square * 0.012627f));
    if (steep) angle = 0.25f - angle;
    if (x < 0.0f) angle = 0.5f - angle;
    return y < 0.0f ? 1.0f - angle : angle;
}

struct Gradients {
    static_assert((PATCH_SIDE + 2) * (PATCH_SIDE + 2) <= 3 * DESCRIBE_THREADS);
    float patch[3 * DESCRIBE_THREADS];
    float magnitudes[PATCH_SIDE][PATCH_SIDE], angles[PATCH_SIDE][PATCH_SIDE];

    // The whole block calls this.
    template <int SIDE>
    DEVICE void measure(const float* plane, Octave octave, float2 centre, float2 step) {
        constexpr int STRIDE = SIDE + 2;
        constexpr float MIDDLE = 0.5f * (SIDE + 1);
        const auto value = [&](int x, int y) { return plane[y * BLURS * octave.width + x]; };
#pragma unroll
        for (int first = 0; first < STRIDE * STRIDE; first += DESCRIBE_THREADS) {
            // There is no branch here, so that all loads are in flight at once.
            const int i = first + threadIdx.x;
            const float u = i % STRIDE - MIDDLE, v = i / STRIDE - MIDDLE;
            patch[i] = bilinear(octave.width, octave.height, centre.x + u * step.x - v * step.y,
                                centre.y + u * step.y + v * step.x, value);
        }
        __syncthreads();
        for (int i = threadIdx.x; i < SIDE * SIDE; i += DESCRIBE_THREADS) {
            const int at = (i / SIDE + 1) * STRIDE + i % SIDE + 1;
            const float x = patch[at + 1] - patch[at - 1], y = patch[at + STRIDE] - patch[at - STRIDE];
            magnitudes[i / SIDE][i % SIDE] = sqrtf(x * x + y * y);
            angles[i / SIDE][i % SIDE] = atan2_turns(x, y);
        }
        __syncthreads();
    }
};

// The whole block calls this.
DEVICE float2 orientation(const SiftParams& params, const float* __restrict__ window, const Gradients& gradients) {
    __shared__ int votes[ORIENTATION_BINS];
    if (threadIdx.x < ORIENTATION_BINS) votes[threadIdx.x] = 0;
    __syncthreads();
    for (int k = threadIdx.x; k < ORIENTATION_SIDE * ORIENTATION_SIDE; k += DESCRIBE_THREADS) {
        const int i = k % ORIENTATION_SIDE, j = k / ORIENTATION_SIDE;
        const float weight = gradients.magnitudes[j][i] * (window[j] * window[i]) * 256.0f;
        const float place = gradients.angles[j][i] * ORIENTATION_BINS;
        const int bin = int(place);
        const float upper = weight * (place - bin);
        atomicAdd(&votes[bin % ORIENTATION_BINS], int(weight - upper));
        atomicAdd(&votes[(bin + 1) % ORIENTATION_BINS], int(upper));
    }
    __syncthreads();
    // Each warp finds the first of the highest bins for itself.
    static_assert(ORIENTATION_BINS == 32);
    const int bin = threadIdx.x % ORIENTATION_BINS;
    const auto near = [&](int step) { return votes[(bin + step) % ORIENTATION_BINS] + votes[(bin + ORIENTATION_BINS - step) % ORIENTATION_BINS]; };
    const int smooth = 6 * votes[bin] + 4 * near(1) + near(2), highest = warp_max(smooth);
    const int peak = __ffs(__ballot_sync(FULL_WARP, smooth == highest)) - 1;
    const int before = __shfl_sync(FULL_WARP, smooth, peak + ORIENTATION_BINS - 1), after = __shfl_sync(FULL_WARP, smooth, peak + 1);
    const float offset = float(after - before) / float(max(2 * highest - before - after, 1));
    const float x = params.directions[peak][0], y = params.directions[peak][1];
    const float angle_rad = offset * (0.5f * TAU / ORIENTATION_BINS), length = sqrtf(1.0f + angle_rad * angle_rad);
    return {(x - angle_rad * y) / length, (y + angle_rad * x) / length};
}

// One block describes each keypoint. `tables` is a copy of `params` in global memory, which is faster
// where threads read different entries.
KERNEL __launch_bounds__(DESCRIBE_THREADS, 8) describe(
    PARAMS params, const SiftParams* __restrict__ tables, const float* __restrict__ blurs, const RankedKeypoint* chosen,
    const int* candidate_count, const FrameView* __restrict__ frame, Keypoint* host_keypoints) {
    __shared__ Gradients gradients;
    __shared__ float columns[4][8][PATCH_SIDE + 1];
    const int slot = blockIdx.x;
    uint8_t* descriptor = frame->descriptors + slot * 128;
    await_earlier();
    const auto [keypoint, key] = chosen[slot];
    if (slot >= *candidate_count) return;
    if (threadIdx.x == 0) frame->keypoints[slot] = host_keypoints[slot] = keypoint;

    const Extremum extremum = Extremum::from_key(key);
    const Octave octave = params.octaves[extremum.octave];
    const float* plane = blurs + octave.offset * BLURS + extremum.layer * octave.width;
    const float downscale = 1.0f / (1 << extremum.octave), spacing = keypoint.scale_px * downscale * SPACING;
    const float2 centre = {keypoint.x * downscale, keypoint.y * downscale};
    gradients.measure<ORIENTATION_SIDE>(plane, octave, centre, {spacing, 0.0f});
    const float2 along = orientation(params, tables->orientation_window, gradients);
    gradients.measure<PATCH_SIDE>(plane, octave, centre, {along.x * spacing, along.y * spacing});

    const int i = threadIdx.x % PATCH_SIDE, bin = threadIdx.x / PATCH_SIDE;
    float sums[4] = {};
#pragma unroll
    for (int j = 0; j < PATCH_SIDE; ++j) {
        const float apart = fabsf(gradients.angles[j][i] * 8.0f - bin);
        const float near = 1.0f - (apart > 4.0f ? 8.0f - apart : apart);
        const float share = near > 0.0f ? near * gradients.magnitudes[j][i] : 0.0f;
        for (int cell = 0; cell < 4; ++cell) sums[cell] += params.cell_weights[cell][j] * share;
    }
    for (int cell = 0; cell < 4; ++cell) columns[cell][bin][i] = sums[cell];
    __syncthreads();
    float sum = 0.0f;
    for (int k = 0; k < PATCH_SIDE; ++k) {
        sum += tables->cell_weights[threadIdx.x / 8 % 4][k] * columns[threadIdx.x / 32][threadIdx.x % 8][k];
    }
    const int value = int(sum * 256.0f);
    const float total = max(block_sum<DESCRIBE_THREADS>(value), 1);
    descriptor[threadIdx.x] = int(fminf(sqrtf(value / total) * DESCRIPTOR_NORM + 0.5f, 127.0f));
}
