// Geometry shared by all kernels. Each type has the layout, and each function the order of
// operations, of its twin in src/geometry, so that both backends round alike.
#pragma once
#include <float.h>
#include <stdint.h>

#define KERNEL extern "C" __global__ void
#define DEVICE __device__ __forceinline__

constexpr unsigned FULL_WARP = 0xffffffffu;

DEVICE float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
DEVICE float3 operator-(float3 a, float3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
DEVICE float3 operator*(float3 a, float s) { return {a.x * s, a.y * s, a.z * s}; }
DEVICE float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
DEVICE float3 cross(float3 a, float3 b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
DEVICE float3 xyz(float4 v) { return {v.x, v.y, v.z}; }
DEVICE int clampi(int value, int low, int high) { return min(max(value, low), high); }
DEVICE float clampf(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

// Approximates 1 / sqrt(value) within 0.2%. Unlike the hardware's estimate, it gives the CPU's bits.
DEVICE float inverse_root(float value) {
    const float guess = __uint_as_float(0x5f3759dfu - (__float_as_uint(value) >> 1));
    return guess * (1.5f - 0.5f * value * guess * guess);
}

// The smallest value that has at least the weight `half` at or below it.
template <int N>
DEVICE float weighted_median(const float (&values)[N], const float (&weights)[N], float half) {
    float median = FLT_MAX;
#pragma unroll
    for (int candidate = 0; candidate < N; ++candidate) {
        float below = 0.0f;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            if (values[i] <= values[candidate]) below += weights[i];
        }
        if (below >= half) median = fminf(values[candidate], median);
    }
    return median;
}

DEVICE int thread_x() { return blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE int thread_y() { return blockIdx.y * blockDim.y + threadIdx.y; }

// Programmatic dependent launch (src/gpu/dependent_launch.rs). Waits until the previous kernel is complete,
// and lets the next one start. Before this call a kernel may write nothing, and read nothing that the previous one
// writes. Pointers to such data must not be `__restrict__`, or their loads may be moved ahead of the wait.
DEVICE void await_earlier() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

struct Pinhole {
    float fx, fy, cx, cy;
    int width, height;

    DEVICE float2 project(float3 point) const {
        const float inverse_z = 1.0f / point.z;
        return {fx * point.x * inverse_z + cx, fy * point.y * inverse_z + cy};
    }
    DEVICE float3 unproject(float x, float y, float depth_m) const {
        return {(x - cx) / fx * depth_m, (y - cy) / fy * depth_m, depth_m};
    }
    // Finds the pixel nearest to the projection of `point`. Returns whether it is `margin` pixels inside the image.
    DEVICE bool nearest_pixel(float3 point, int margin, int2& pixel) const {
        const float2 seen = project(point);
        const float x = seen.x + 0.5f, y = seen.y + 0.5f;
        pixel = {int(x), int(y)};
        return point.z > 0.0f && x >= margin && y >= margin && x < width - margin &&
               y < height - margin;
    }
};
static_assert(sizeof(Pinhole) == 24);

// The rows of [R t].
struct Rigid {
    float m[3][4];

    DEVICE float3 rotate(float3 v) const {
        return {m[0][0] * v.x + m[0][1] * v.y + m[0][2] * v.z,
                m[1][0] * v.x + m[1][1] * v.y + m[1][2] * v.z,
                m[2][0] * v.x + m[2][1] * v.y + m[2][2] * v.z};
    }
    DEVICE float3 apply(float3 point) const {
        return rotate(point) + float3{m[0][3], m[1][3], m[2][3]};
    }
    DEVICE Rigid inverse() const {
        Rigid out;
        for (int c = 0; c < 3; ++c) {
            for (int r = 0; r < 3; ++r) out.m[c][r] = m[r][c];
            out.m[c][3] = -(m[0][c] * m[0][3] + m[1][c] * m[1][3] + m[2][c] * m[2][3]);
        }
        return out;
    }
};
static_assert(sizeof(Rigid) == 48);

struct DepthNoise {
    float floor_m, at_1m_m;

    DEVICE float depth_sigma_m(float depth_m) const { return floor_m + at_1m_m * depth_m * depth_m; }
};
static_assert(sizeof(DepthNoise) == 8);
