// Preprocessing: undistortion, depth registration and filtering, and normals. Twin of src/vision/prepare/cpu.
#include "frame.cuh"
#include "sample.cuh"

constexpr int FILTER_RADIUS = 2;

struct DepthParams {
    float min_m, max_m, same_surface_sigmas, min_support;
    DepthNoise noise;
    float metres_per_unit;

    DEVICE float metres(uint16_t raw) const {
        const float depth_m = raw * metres_per_unit;
        return raw != 0xffff && depth_m >= min_m && depth_m <= max_m ? depth_m : 0.0f;
    }
};
static_assert(sizeof(DepthParams) == 28);

// The z-buffer holds each depth with its bits inverted, so that 0 is missing and, in whatever
// order threads arrive, atomicMax keeps the nearest.
DEVICE uint32_t to_depth_key(float depth_m) { return depth_m > 0.0f ? ~__float_as_uint(depth_m) : 0; }
DEVICE float from_depth_key(uint32_t key) { return key ? __uint_as_float(~key) : 0.0f; }

// `lens` is null without distortion. Also clears `exposure` for `make_texels`.
KERNEL rectify_colour(Pinhole camera, const uint8_t* colour, const float2* __restrict__ lens,
                      float* __restrict__ intensity, Exposure* exposure) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), at = y * camera.width + x;
    if (x >= camera.width || y >= camera.height) return;
    if (at == 0) *exposure = {};
    const auto grey = [&](int column, int row) {
        const uint8_t* rgb = colour + 3 * (row * camera.width + column);
        return 0.299f * rgb[0] + 0.587f * rgb[1] + 0.114f * rgb[2];
    };
    intensity[at] = lens ? bilinear(camera.width, camera.height, lens[at].x, lens[at].y, grey) : grey(x, y);
}

// Fills the z-buffer from registered depth. Without `raw` it clears that, for `register_depth`.
KERNEL rectify_depth(Pinhole camera, DepthParams params, const uint16_t* raw, const float2* __restrict__ lens,
                     uint32_t* __restrict__ z_buffer) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), at = y * camera.width + x;
    if (x >= camera.width || y >= camera.height) return;
    const float2 seen = lens ? lens[at] : float2{float(x), float(y)};
    const float u = seen.x + 0.5f, v = seen.y + 0.5f;
    const bool inside = raw && u >= 0.0f && v >= 0.0f && u < camera.width && v < camera.height;
    z_buffer[at] = inside ? to_depth_key(params.metres(raw[int(v) * camera.width + int(u)])) : 0;
}

// Splats each raw depth pixel into the colour camera's z-buffer.
KERNEL register_depth(Pinhole camera, DepthParams params, Rigid colour_from_depth, float reach_px, int raw_pixels,
                      const uint16_t* raw, const float2* __restrict__ rays, uint32_t* z_buffer) {
    await_earlier();
    const int at = thread_x();
    if (at >= raw_pixels) return;
    const float depth_m = params.metres(raw[at]);
    const float3 point = colour_from_depth.apply({rays[at].x * depth_m, rays[at].y * depth_m, depth_m});
    if (depth_m <= 0.0f || point.z <= 0.0f) return;
    const float2 seen = camera.project(point);
    const int last_row = min(int(floorf(seen.y + reach_px)), camera.height - 1);
    const int last_column = min(int(floorf(seen.x + reach_px)), camera.width - 1);
    for (int row = max(int(ceilf(seen.y - reach_px)), 0); row <= last_row; ++row) {
        for (int column = max(int(ceilf(seen.x - reach_px)), 0); column <= last_column; ++column) {
            atomicMax(&z_buffer[row * camera.width + column], to_depth_key(point.z));
        }
    }
}

// Averages the neighbours on each pixel's surface, and drops the pixel if they are few. A block of 32x8 keeps
// its pixels and their halo in shared memory, with infinity for a missing depth.
KERNEL filter_depth(Pinhole camera, DepthParams params, const uint32_t* z_buffer, float* __restrict__ depth_m) {
    await_earlier();
    constexpr int SIDE = 2 * FILTER_RADIUS + 1, WIDE = 32 + SIDE - 1, HIGH = 8 + SIDE - 1;
    __shared__ float tile[HIGH][WIDE];
#pragma unroll
    for (int first = 0; first < WIDE * HIGH; first += 256) {
        const int i = first + threadIdx.y * 32 + threadIdx.x;
        const unsigned x = blockIdx.x * 32 + i % WIDE - FILTER_RADIUS, y = blockIdx.y * 8 + i / WIDE - FILTER_RADIUS;
        const float z = x < camera.width && y < camera.height ? from_depth_key(z_buffer[y * camera.width + x]) : 0.0f;
        if (i < WIDE * HIGH) tile[i / WIDE][i % WIDE] = z > 0.0f ? z : INFINITY;
    }
    __syncthreads();
    const int x = thread_x(), y = thread_y();
    if (x >= camera.width || y >= camera.height) return;
    const float centre = tile[threadIdx.y + FILTER_RADIUS][threadIdx.x + FILTER_RADIUS];
    const float gate_m = params.same_surface_sigmas * params.noise.depth_sigma_m(centre);
    float sum = 0.0f, count = 0.0f;
#pragma unroll
    for (int tap = 0; tap < SIDE * SIDE; ++tap) {
        const float z = tile[threadIdx.y + tap / SIDE][threadIdx.x + tap % SIDE];
        if (fabsf(z - centre) <= gate_m) sum += z, count += 1.0f;
    }
    const bool kept = centre < INFINITY && count >= params.min_support * (SIDE * SIDE);
    depth_m[y * camera.width + x] = kept ? sum / count : 0.0f;
}

// The grid's z picks the dense level or the thumbnail, each at its `offsets` in the pyramid.
KERNEL make_texels(Grids grids, int2 offsets, const float* __restrict__ intensity, const float* __restrict__ depth_m,
                   const FrameView* frame, Exposure* exposure) {
    await_earlier();
    const Pinhole camera = blockIdx.z ? grids.thumbnail : grids.dense;
    const int x = thread_x(), y = thread_y(), width = camera.width;
    if (x >= width || y >= camera.height) return;
    const int at = (blockIdx.z ? offsets.y : offsets.x) + y * width + x;
    const float centre = depth_m[at];
    Texel texel = {centre, intensity[at], {0, 0, 0}, 0};
    if (x > 0 && y > 0 && x + 1 < width && y + 1 < camera.height && centre > 0.0f) {
        float nearest = centre;
        for (int k = 0; k < 9; ++k) {
            const float z = depth_m[at + (k / 3 - 1) * width + k % 3 - 1];
            nearest = z > 0.0f && z < nearest ? z : nearest;
        }
        texel.free_mm = min(int(nearest * 1000.0f), 0xffff);
        const float up = depth_m[at - width], down = depth_m[at + width];
        const float left = depth_m[at - 1], right = depth_m[at + 1];
        const auto near = [&](float z) { return fabsf(z - centre) <= 0.08f * centre; };
        if (near(up) && near(down) && near(left) && near(right)) {
            const float3 across = camera.unproject(x + 1, y, right) - camera.unproject(x - 1, y, left);
            const float3 along = camera.unproject(x, y + 1, down) - camera.unproject(x, y - 1, up);
            float3 normal = cross(along, across);
            normal = normal * (NORMAL_SCALE / sqrtf(dot(normal, normal)));
            texel.packed_normal[0] = int(normal.x);
            texel.packed_normal[1] = int(normal.y);
            texel.packed_normal[2] = int(normal.z);
        }
    }
    (blockIdx.z ? frame->thumbnail : frame->dense)[y * width + x] = texel;
    if (blockIdx.z) {
        atomicAdd(&exposure->pixels_with_depth, centre > 0.0f);
        atomicAdd(&exposure->intensity, unsigned(texel.intensity));
    }
}
