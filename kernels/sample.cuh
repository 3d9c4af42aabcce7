// Bilinear interpolation, as src/vision/simd/gather.rs does.
#pragma once
#include "common.cuh"

// Interpolates `value(column, row)`. The border repeats outside the image.
template <typename Value>
DEVICE float bilinear(int width, int height, float x, float y, Value value) {
    x = clampf(x, 0.0f, width - 1);
    y = clampf(y, 0.0f, height - 1);
    const int column = min(int(x), width - 2), row = min(int(y), height - 2);
    const float right = x - column, down = y - row;
    const float top_left = value(column, row), bottom_left = value(column, row + 1);
    const float top = top_left + right * (value(column + 1, row) - top_left);
    const float bottom = bottom_left + right * (value(column + 1, row + 1) - bottom_left);
    return top + down * (bottom - top);
}
