// Copies between pinned and device memory, for src/gpu/memory.rs.
#include "common.cuh"

// Both sides are aligned to 16 bytes. Each thread copies 16 bytes.
KERNEL transfer(const uint8_t* from, uint8_t* __restrict__ to, int bytes) {
    await_earlier();
    const int start = 16 * thread_x();
    if (start + 16 <= bytes) {
        *reinterpret_cast<uint4*>(to + start) = *reinterpret_cast<const uint4*>(from + start);
    } else {
        for (int at = start; at < bytes; ++at) to[at] = from[at];
    }
}
