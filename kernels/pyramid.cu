// Twin of src/vision/pyramid/cpu.rs.
#include "common.cuh"

constexpr float DEPTH_GATE_M = 0.1f;

KERNEL halve(Pinhole fine, const float* __restrict__ fine_intensity,
             const float* __restrict__ fine_depth, float* __restrict__ intensity,
             float* __restrict__ depth) {
    const int x = thread_x(), y = thread_y(), width = (fine.width + 1) / 2;
    if (x >= width || 2 * y >= fine.height) return;
    constexpr float TAPS[5] = {0.0625f, 0.25f, 0.375f, 0.25f, 0.0625f};
    const float centre = fine_depth[2 * y * fine.width + 2 * x];
    float grey = 0.0f, sum = 0.0f, total = 0.0f;
#pragma unroll
    for (int j = 0; j < 5; ++j) {
        const int row = clampi(2 * y + j - 2, 0, fine.height - 1) * fine.width;
#pragma unroll
        for (int i = 0; i < 5; ++i) {
            const int at = row + clampi(2 * x + i - 2, 0, fine.width - 1);
            const float tap = TAPS[j] * TAPS[i], z = fine_depth[at];
            const float near = DEPTH_GATE_M - fabsf(z - centre);
            const float weight = near > 0.0f && z > 0.0f ? tap * near : 0.0f;
            grey += tap * fine_intensity[at];
            sum += weight * z;
            total += weight;
        }
    }
    intensity[y * width + x] = grey;
    depth[y * width + x] = centre > 0.0f ? sum / total : 0.0f;
}
