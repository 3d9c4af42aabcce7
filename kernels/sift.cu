// Twin of src/vision/sift: detect.rs, cpu.rs and describe.rs, in that order.
#include "frame.cuh"
#include "reduce.cuh"
#include "sample.cuh"

constexpr int BLURS = 6, MAX_RADIUS = 9, BORDER = 5, BUCKET_PX = 6, CELL = 8;
constexpr int DIRECTIONS = 32, TURN_SIDE = 12, PATCH_SIDE = 16;
constexpr int TILE = 32, TILE_THREADS = 256, DESCRIBE_THREADS = 128;
constexpr float SPACING = 0.75f, TAU = 6.28318530717958647692f;

using Key = unsigned long long;

struct Octave {
    int width, height, offset;
};

struct Plan {
    Octave octaves[4];
    int octave_count, bucket_columns, bucket_rows, max_keypoints;
    float min_contrast, max_edge_score;
    float sigmas_px[BLURS];
    float taps[BLURS][MAX_RADIUS + 1];
    float directions[DIRECTIONS][2];
    float turn_window[TURN_SIDE];
    float cell_weights[4][PATCH_SIDE];
};

struct Tile {
    int octave, left, top;
};

struct Site {
    int octave, layer, x, y;

    DEVICE Key key(float strength) const {
        return Key(__float_as_uint(strength)) << 32 | unsigned(octave) << 30 | layer << 28 | y << 14 | x;
    }
    DEVICE static Site from_key(Key key) {
        return {int(key >> 30 & 3), int(key >> 28 & 3), int(key & 0x3fff), int(key >> 14 & 0x3fff)};
    }
};

constexpr int PADDED = TILE + 2 * MAX_RADIUS;

template <int RADIUS>
DEVICE void blur_tile(const float* taps, const float (*image)[PADDED], float (*columns)[PADDED],
                      Octave octave, Tile tile, float* out) {
    float tap[RADIUS + 1];
    for (int k = 0; k <= RADIUS; ++k) tap[k] = taps[k];
    constexpr int WIDE = TILE + 2 * RADIUS;
    for (int i = threadIdx.y * TILE + threadIdx.x; i < TILE * WIDE; i += TILE_THREADS) {
        const int x = i % WIDE + MAX_RADIUS - RADIUS, y = i / WIDE + MAX_RADIUS;
        float sum = tap[0] * image[y][x];
        for (int k = 1; k <= RADIUS; ++k) sum += tap[k] * (image[y - k][x] + image[y + k][x]);
        columns[y - MAX_RADIUS][x] = sum;
    }
    __syncthreads();
    for (int y = threadIdx.y; y < TILE; y += TILE_THREADS / TILE) {
        const float* centre = &columns[y][threadIdx.x + MAX_RADIUS];
        float sum = tap[0] * centre[0];
        for (int k = 1; k <= RADIUS; ++k) sum += tap[k] * (centre[-k] + centre[k]);
        const int column = tile.left + threadIdx.x, row = tile.top + y;
        if (column < octave.width && row < octave.height) out[row * BLURS * octave.width + column] = sum;
    }
    __syncthreads();
}

// Also clears `candidate_count` for this run, which saves a launch.
KERNEL blur(const Plan* __restrict__ plan, const Tile* __restrict__ tiles,
            const float* __restrict__ intensity, float* __restrict__ blurs, int* candidate_count) {
    __shared__ float image[PADDED][PADDED], columns[TILE][PADDED];
    const Tile tile = tiles[blockIdx.x];
    const Octave octave = plan->octaves[tile.octave];
    const int thread = threadIdx.y * TILE + threadIdx.x;
    if (blockIdx.x == 0 && thread == 0) *candidate_count = 0;
    for (int i = thread; i < PADDED * PADDED; i += TILE_THREADS) {
        const int x = clampi(tile.left + i % PADDED - MAX_RADIUS, 0, octave.width - 1);
        const int y = clampi(tile.top + i / PADDED - MAX_RADIUS, 0, octave.height - 1);
        image[i / PADDED][i % PADDED] = intensity[octave.offset + y * octave.width + x];
    }
    __syncthreads();
    float* out = blurs + octave.offset * BLURS;
    blur_tile<3>(plan->taps[0], image, columns, octave, tile, out);
    blur_tile<4>(plan->taps[1], image, columns, octave, tile, out + octave.width);
    blur_tile<5>(plan->taps[2], image, columns, octave, tile, out + 2 * octave.width);
    blur_tile<6>(plan->taps[3], image, columns, octave, tile, out + 3 * octave.width);
    blur_tile<8>(plan->taps[4], image, columns, octave, tile, out + 4 * octave.width);
    blur_tile<9>(plan->taps[5], image, columns, octave, tile, out + 5 * octave.width);
}

DEVICE float depth_off_edges(const Plan* plan, const float* depth_m, float x, float y) {
    constexpr int REACH = 3;
    const int width = plan->octaves[0].width, at = int(y + 0.5f) * width + int(x + 0.5f);
    const float centre = depth_m[at];
    const auto smooth = [&](int step) {
        const float z = depth_m[at + step];
        return z == 0.0f || fabsf(z - centre) < 0.05f * centre;
    };
    return smooth(-REACH) & smooth(REACH) & smooth(-REACH * width) & smooth(REACH * width) ? centre : 0.0f;
}

// `at(x, y, s)` is the difference of Gaussians at that offset from the site.
template <typename At>
DEVICE bool fit(const Plan* plan, const float* depth_m, Site site, At at, Keypoint& keypoint) {
    const float twice = 2.0f * at(0, 0, 0);
    const float xx = at(1, 0, 0) + at(-1, 0, 0) - twice;
    const float yy = at(0, 1, 0) + at(0, -1, 0) - twice;
    const float xy = 0.25f * (at(1, 1, 0) - at(-1, 1, 0) - at(1, -1, 0) + at(-1, -1, 0));
    const float flat = xx * yy - xy * xy;
    if ((xx + yy) * (xx + yy) >= plan->max_edge_score * flat) return false;
    const float ss = at(0, 0, 1) + at(0, 0, -1) - twice;
    const float xs = 0.25f * (at(1, 0, 1) - at(-1, 0, 1) - at(1, 0, -1) + at(-1, 0, -1));
    const float ys = 0.25f * (at(0, 1, 1) - at(0, -1, 1) - at(0, 1, -1) + at(0, -1, -1));
    const float3 slope = {at(1, 0, 0) - at(-1, 0, 0), at(0, 1, 0) - at(0, -1, 0), at(0, 0, 1) - at(0, 0, -1)};
    const float3 adjugate[3] = {{yy * ss - ys * ys, xs * ys - xy * ss, xy * ys - xs * yy},
                                {xs * ys - xy * ss, xx * ss - xs * xs, xy * xs - xx * ys},
                                {xy * ys - xs * yy, xy * xs - xx * ys, flat}};
    const float factor = -0.5f / dot(adjugate[0], {xx, xy, xs});
    const float dx = dot(adjugate[0], slope) * factor, dy = dot(adjugate[1], slope) * factor;
    const float ds = dot(adjugate[2], slope) * factor;
    if (!(fabsf(dx) < 1.0f && fabsf(dy) < 1.0f && fabsf(ds) < 1.0f)) return false;
    const float zoom = 1 << site.octave;
    keypoint.x = (site.x + dx) * zoom;
    keypoint.y = (site.y + dy) * zoom;
    keypoint.scale_px = plan->sigmas_px[site.layer] * (1.0f + ds * (0.231f + ds * 0.0267f)) * zoom;
    keypoint.depth_m = depth_off_edges(plan, depth_m, keypoint.x, keypoint.y);
    return keypoint.depth_m > 0.0f;
}

KERNEL scan(const Plan* __restrict__ plan, const Tile* __restrict__ tiles,
            const float* __restrict__ blurs, const float* __restrict__ depth_m, Key* buckets) {
    constexpr int SIDE = TILE + 2;
    __shared__ float differences[BLURS - 1][SIDE][SIDE];
    const Tile tile = tiles[blockIdx.x];
    const Octave octave = plan->octaves[tile.octave];
    for (int i = threadIdx.y * TILE + threadIdx.x; i < SIDE * SIDE; i += TILE_THREADS) {
        const int x = clampi(tile.left + i % SIDE - 1, 0, octave.width - 1);
        const int y = clampi(tile.top + i / SIDE - 1, 0, octave.height - 1);
        const float* pixel = blurs + (octave.offset + y * octave.width) * BLURS + x;
        for (int layer = 0; layer < BLURS - 1; ++layer) {
            differences[layer][i / SIDE][i % SIDE] = pixel[(layer + 1) * octave.width] - pixel[layer * octave.width];
        }
    }
    __syncthreads();
    const float min_contrast = plan->min_contrast;
    for (int row = threadIdx.y; row < TILE; row += TILE_THREADS / TILE) {
        const int x = tile.left + threadIdx.x, y = tile.top + row;
        if (x < BORDER || y < BORDER || x >= octave.width - BORDER || y >= octave.height - BORDER) continue;
        float high[BLURS - 1], low[BLURS - 1];
#pragma unroll
        for (int layer = 0; layer < BLURS - 1; ++layer) {
            high[layer] = min_contrast;
            low[layer] = -min_contrast;
#pragma unroll
            for (int k = 0; k < 9; ++k) {
                const float value = differences[layer][row + k / 3][threadIdx.x + k % 3];
                high[layer] = fmaxf(high[layer], value);
                low[layer] = fminf(low[layer], value);
            }
        }
#pragma unroll
        for (int layer = 1; layer < BLURS - 2; ++layer) {
            const auto at = [&](int i, int j, int s) { return differences[layer + s][row + 1 + j][threadIdx.x + 1 + i]; };
            const float value = at(0, 0, 0);
            const bool extreme = value >= fmaxf(fmaxf(high[layer - 1], high[layer]), high[layer + 1]) ||
                                 value <= fminf(fminf(low[layer - 1], low[layer]), low[layer + 1]);
            const Site site = {tile.octave, layer, x, y};
            Keypoint keypoint;
            if (extreme && fit(plan, depth_m, site, at, keypoint)) {
                const int bucket = int(keypoint.y) / BUCKET_PX * plan->bucket_columns + int(keypoint.x) / BUCKET_PX;
                atomicMax(&buckets[bucket], site.key(fabsf(value)));
            }
        }
    }
}

// A block for each cell. Candidates are listed in any order: only their keys' ranks are used.
KERNEL prioritise(const Plan* __restrict__ plan, Key* buckets, Key* candidates, int* candidate_count) {
    __shared__ Key cell[CELL * CELL];
    const int x = thread_x(), y = thread_y();
    Key key = 0;
    if (x < plan->bucket_columns && y < plan->bucket_rows) {
        key = buckets[y * plan->bucket_columns + x];
        buckets[y * plan->bucket_columns + x] = 0;
    }
    cell[threadIdx.y * CELL + threadIdx.x] = key;
    __syncthreads();
    if (key == 0) return;
    int rank = 0;
    for (Key other : cell) rank += other > key;
    const float priority = __uint_as_float(key >> 32) / (rank + 1);
    candidates[atomicAdd(candidate_count, 1)] = Site::from_key(key).key(priority);
}

DEVICE float turns(float x, float y) {
    const bool steep = fabsf(y) > fabsf(x);
    const float slope = steep ? fabsf(x) / (fabsf(y) + 1e-12f) : fabsf(y) / (fabsf(x) + 1e-12f);
    const float square = slope * slope;
    float angle = slope * (0.158416f + square * (-0.045946f + square * 0.012627f));
    if (steep) angle = 0.25f - angle;
    if (x < 0.0f) angle = 0.5f - angle;
    return y < 0.0f ? 1.0f - angle : angle;
}

struct Gradients {
    float patch[(PATCH_SIDE + 2) * (PATCH_SIDE + 2)];
    float lengths[PATCH_SIDE][PATCH_SIDE], angles[PATCH_SIDE][PATCH_SIDE];

    // The whole block calls this.
    template <int SIDE>
    DEVICE void measure(const float* plane, Octave octave, float2 centre, float2 step) {
        constexpr int STRIDE = SIDE + 2;
        constexpr float MIDDLE = 0.5f * (SIDE + 1);
        const auto value = [&](int x, int y) { return plane[y * BLURS * octave.width + x]; };
        for (int i = threadIdx.x; i < STRIDE * STRIDE; i += DESCRIBE_THREADS) {
            const float u = i % STRIDE - MIDDLE, v = i / STRIDE - MIDDLE;
            patch[i] = bilinear(octave.width, octave.height, centre.x + u * step.x - v * step.y,
                                centre.y + u * step.y + v * step.x, value);
        }
        __syncthreads();
        for (int i = threadIdx.x; i < SIDE * SIDE; i += DESCRIBE_THREADS) {
            const int at = (i / SIDE + 1) * STRIDE + i % SIDE + 1;
            const float x = patch[at + 1] - patch[at - 1], y = patch[at + STRIDE] - patch[at - STRIDE];
            lengths[i / SIDE][i % SIDE] = sqrtf(x * x + y * y);
            angles[i / SIDE][i % SIDE] = turns(x, y);
        }
        __syncthreads();
    }
};

// The whole block calls this.
DEVICE float2 orientation(const Plan* plan, const Gradients& gradients) {
    __shared__ int votes[DIRECTIONS], smooth[DIRECTIONS];
    if (threadIdx.x < DIRECTIONS) votes[threadIdx.x] = 0;
    __syncthreads();
    for (int k = threadIdx.x; k < TURN_SIDE * TURN_SIDE; k += DESCRIBE_THREADS) {
        const int i = k % TURN_SIDE, j = k / TURN_SIDE;
        const float weight = gradients.lengths[j][i] * (plan->turn_window[j] * plan->turn_window[i]) * 256.0f;
        const float place = gradients.angles[j][i] * DIRECTIONS;
        const int bin = int(place);
        const float upper = weight * (place - bin);
        atomicAdd(&votes[bin % DIRECTIONS], int(weight - upper));
        atomicAdd(&votes[(bin + 1) % DIRECTIONS], int(upper));
    }
    __syncthreads();
    if (const int bin = threadIdx.x; bin < DIRECTIONS) {
        const auto near = [&](int step) {
            return votes[(bin + step) % DIRECTIONS] + votes[(bin + DIRECTIONS - step) % DIRECTIONS];
        };
        smooth[bin] = 6 * votes[bin] + 4 * near(1) + near(2);
    }
    __syncthreads();
    int peak = 0;
    for (int bin = 1; bin < DIRECTIONS; ++bin) peak = smooth[bin] > smooth[peak] ? bin : peak;
    const int before = smooth[(peak + DIRECTIONS - 1) % DIRECTIONS], after = smooth[(peak + 1) % DIRECTIONS];
    const float offset = float(after - before) / float(max(2 * smooth[peak] - before - after, 1));
    const float x = plan->directions[peak][0], y = plan->directions[peak][1];
    const float turn = offset * (0.5f * TAU / DIRECTIONS), length = sqrtf(1.0f + turn * turn);
    return {(x - turn * y) / length, (y + turn * x) / length};
}

// A block for each candidate, which finds its rank and, if within the budget, fills that slot.
KERNEL describe(const Plan* __restrict__ plan, const float* __restrict__ blurs,
                const float* __restrict__ depth_m, const Key* __restrict__ candidates,
                const int* candidate_count, const View* frame, Keypoint* host_keypoints) {
    __shared__ Gradients gradients;
    __shared__ float columns[4][8][PATCH_SIDE];
    const int count = *candidate_count;
    if (blockIdx.x >= count) return;
    const Key key = candidates[blockIdx.x];
    int ahead = 0;
    for (int i = threadIdx.x; i < count; i += DESCRIBE_THREADS) ahead += candidates[i] > key;
    const int slot = block_sum<DESCRIBE_THREADS>(ahead);
    if (slot >= plan->max_keypoints) return;

    const Site site = Site::from_key(key);
    const Octave octave = plan->octaves[site.octave];
    const float* plane = blurs + octave.offset * BLURS + site.layer * octave.width;
    const auto at = [&](int x, int y, int s) {
        const float* narrow = plane + ((site.y + y) * BLURS + s) * octave.width + site.x + x;
        return narrow[octave.width] - narrow[0];
    };
    Keypoint keypoint;
    fit(plan, depth_m, site, at, keypoint);
    if (threadIdx.x == 0) frame->keypoints[slot] = host_keypoints[slot] = keypoint;

    const float shrink = 1.0f / (1 << site.octave), spacing = keypoint.scale_px * shrink * SPACING;
    const float2 centre = {keypoint.x * shrink, keypoint.y * shrink};
    gradients.measure<TURN_SIDE>(plane, octave, centre, {spacing, 0.0f});
    const float2 along = orientation(plan, gradients);
    gradients.measure<PATCH_SIDE>(plane, octave, centre, {along.x * spacing, along.y * spacing});

    const int i = threadIdx.x % PATCH_SIDE, bin = threadIdx.x / PATCH_SIDE;
    float sums[4] = {};
    for (int j = 0; j < PATCH_SIDE; ++j) {
        const float apart = fabsf(gradients.angles[j][i] * 8.0f - bin);
        const float near = 1.0f - (apart > 4.0f ? 8.0f - apart : apart);
        const float share = near > 0.0f ? near * gradients.lengths[j][i] : 0.0f;
        for (int cell = 0; cell < 4; ++cell) sums[cell] += plan->cell_weights[cell][j] * share;
    }
    for (int cell = 0; cell < 4; ++cell) columns[cell][bin][i] = sums[cell];
    __syncthreads();
    float sum = 0.0f;
    for (int k = 0; k < PATCH_SIDE; ++k) {
        sum += plan->cell_weights[threadIdx.x / 8 % 4][k] * columns[threadIdx.x / 32][threadIdx.x % 8][k];
    }
    const int value = int(sum * 256.0f);
    const float total = max(block_sum<DESCRIBE_THREADS>(value), 1);
    frame->descriptors[slot * 128 + threadIdx.x] = int(fminf(sqrtf(value / total) * DESCRIPTOR_NORM + 0.5f, 127.0f));
}
