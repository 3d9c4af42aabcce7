// Twin of `hash` in src/vision/verify/mod.rs.
#pragma once
#include "common.cuh"

DEVICE unsigned hash(unsigned value) {
    unsigned bits = (value + 1) * 0x9e3779b1u;
    bits = (bits ^ bits >> 15) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
}
