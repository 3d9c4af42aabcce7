// Finding a view's blocks, and integrating views into blocks. Twin of src/vision/fusion/cpu/mod.rs.
#include "fusion.cuh"

constexpr int SEEN_BITS = 18;
constexpr unsigned MAX_FOUND = 1 << 20;
constexpr float MAX_BLOCK_INDEX = 1e6f;
constexpr int CHANGED = 1, HAS_SURFACE = 2;

struct View {
    const Sample* samples;
    Placement placement;
};
static_assert(sizeof(View) == 176);

struct alignas(16) Block {
    int3 key;
    unsigned slot;
};

// It is never 0, which marks an empty entry.
DEVICE unsigned long long packed(int3 key) {
    constexpr long long BIAS = 1 << 20;
    return (key.x + BIAS) | (key.y + BIAS) << 21 | (key.z + BIAS) << 42;
}

// A key is reported unless its two entries of `seen` hold it. Those are the first key to have reached them, and the last.
KERNEL find_blocks(Model model, const __grid_constant__ View view, unsigned long long* seen, int3* found, unsigned* count) {
    const Pinhole& camera = view.placement.camera;
    const int x = thread_x(), y = thread_y();
    const Sample sample = x < camera.width && y < camera.height ? view.samples[y * camera.width + x] : Sample{};
    const Surface surface = sample.surface(model);
    const float per_m = 1.0f / (model.voxel_m * BLOCK_SIDE), reach = fminf(0.5f * surface.band_m * per_m, 2.0f);
    const float3 at = view.placement.camera_from_world.inverse().apply(camera.unproject(x, y, surface.depth_m)) * per_m;
    const bool is_used = sample.depth > 0 && fmaxf(fmaxf(fabsf(at.x), fabsf(at.y)), fabsf(at.z)) < MAX_BLOCK_INDEX;
    const auto corner = [&](float by) { return int3{int(floorf(at.x + by)), int(floorf(at.y + by)), int(floorf(at.z + by))}; };
    const int3 low = corner(-reach), high = corner(reach);
    // A sample mostly has the box of the one before it.
    const unsigned long long first = is_used ? packed(low) : 0, last = is_used ? packed(high) : 0;
    const bool repeats = (__shfl_up_sync(FULL_WARP, first, 1) == first) & (__shfl_up_sync(FULL_WARP, last, 1) == last);
    if (!is_used || (repeats && threadIdx.x > 0)) return;
    for (int3 key = low; key.z <= high.z; ++key.z) {
        for (key.y = low.y; key.y <= high.y; ++key.y) {
            for (key.x = low.x; key.x <= high.x; ++key.x) {
                const unsigned long long own = packed(key);
                unsigned long long* entries = seen + 2 * (own * 0x9e3779b97f4a7c15ull >> (65 - SEEN_BITS));
                const ulonglong2 known = __ldcg(reinterpret_cast<const ulonglong2*>(entries));
                if (known.x == own || known.y == own || atomicExch(entries + (known.x != 0), own) == own) continue;
                const unsigned place = atomicAdd(count, 1);
                if (place < MAX_FOUND) found[place] = key;
            }
        }
    }
}

// A thread has a voxel, which stays in registers through all the views.
KERNEL __launch_bounds__(BLOCK_VOXELS) integrate(Model model, const Block* __restrict__ blocks, const View* __restrict__ views,
                                                 int count, int afresh, Voxel* voxels, uint8_t* flags) {
    const Block block = blocks[blockIdx.x];
    const int index = threadIdx.x;
    // The lanes of each warp test a view each.
    const bool sees = index % 32 < count && views[index % 32].placement.frustum.meets_cube(block.key, model.voxel_m * BLOCK_SIDE);
    unsigned seeing = __ballot_sync(FULL_WARP, sees);
    if (!seeing && !afresh) {
        if (index == 0) flags[blockIdx.x] = 0;
        return;
    }
    const float3 point = float3{float(index % 8 + block.key.x * BLOCK_SIDE), float(index / 8 % 8 + block.key.y * BLOCK_SIDE),
                                float(index / 64 + block.key.z * BLOCK_SIDE)} * model.voxel_m;
    Voxel* place = voxels + size_t(block.slot) * BLOCK_VOXELS + index;
    Voxel voxel = {};
    if (!afresh) voxel = *place;
    bool has_changed = afresh;
    for (; seeing; seeing &= seeing - 1) {
        const View& view = views[__ffs(seeing) - 1];
        const float3 in_camera = view.placement.camera_from_world.apply(point);
        int2 pixel;
        if (view.placement.camera.nearest_pixel(in_camera, 0, pixel)) {
            const Sample sample = view.samples[pixel.y * view.placement.camera.width + pixel.x];
            has_changed |= voxel.integrate(model, sample, in_camera.z, view.placement);
        }
    }
    if (has_changed) *place = voxel;
    const bool any_changed = __syncthreads_or(has_changed), any_near = __syncthreads_or(voxel.near > 0);
    if (index == 0) flags[blockIdx.x] = any_changed ? CHANGED | (any_near ? HAS_SURFACE : 0) : 0;
}
