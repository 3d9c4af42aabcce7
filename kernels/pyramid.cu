// The image pyramid. Twin of src/vision/pyramid/cpu.rs.
// Each plane has its own kernel, so that neither waits for the other.
#include "common.cuh"

constexpr float DEPTH_GATE_M = 0.1f;

// Calls `add(tap, value)` for the 5x5 pixels under the coarse pixel (x, y).
template <typename Add>
DEVICE void for_taps(const Pinhole& fine, const float* plane, int x, int y, Add add) {
    constexpr float TAPS[5] = {0.0625f, 0.25f, 0.375f, 0.25f, 0.0625f};
#pragma unroll
    for (int j = 0; j < 5; ++j) {
        const float* row = plane + clampi(2 * y + j - 2, 0, fine.height - 1) * fine.width;
#pragma unroll
        for (int i = 0; i < 5; ++i) add(TAPS[j] * TAPS[i], row[clampi(2 * x + i - 2, 0, fine.width - 1)]);
    }
}

KERNEL halve_intensity(Pinhole fine, const float* from, float* __restrict__ to) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), width = (fine.width + 1) / 2;
    if (x >= width || 2 * y >= fine.height) return;
    float grey = 0.0f;
    for_taps(fine, from, x, y, [&](float tap, float value) { grey += tap * value; });
    to[y * width + x] = grey;
}

KERNEL halve_depth(Pinhole fine, const float* from, float* __restrict__ to) {
    await_earlier();
    const int x = thread_x(), y = thread_y(), width = (fine.width + 1) / 2;
    if (x >= width || 2 * y >= fine.height) return;
    const float centre = from[2 * y * fine.width + 2 * x];
    float sum = 0.0f, total = 0.0f;
    for_taps(fine, from, x, y, [&](float tap, float z) {
        const float near = DEPTH_GATE_M - fabsf(z - centre);
        const float weight = near > 0.0f && z > 0.0f ? tap * near : 0.0f;
        sum += weight * z;
        total += weight;
    });
    to[y * width + x] = centre > 0.0f ? sum / total : 0.0f;
}
