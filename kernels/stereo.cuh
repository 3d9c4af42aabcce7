// Constants and parameters of the SGM kernels. Twin of src/vision/stereo/mod.rs, which explains them.
#pragma once
#include "common.cuh"

constexpr int STEPS = 128, HOLE = 0xffff;
constexpr int MAX_COST = 127, PADDING_COST = 255, OUTSIDE_COST = 10;
constexpr int BRIGHTNESS_CAP = 16, SOBEL_CAP = 31;
constexpr int REFINE_RADIUS = 3;
constexpr float SAME_SURFACE_PX = 1.0f, PRIOR_WEIGHT = 4.0f;

struct SgmParams {
    int width, height, disparities, stride, paths, block_cost, block_radius_px, block_gain;
    int small_penalty, large_penalty, edge_contrast, uniqueness_percent, left_right_px, median;
    int speckle_area_px, speckle_step, sub_pixel, fill;

    DEVICE bool holds(int x, int y) const { return x < width && y < height; }
    // The index of a pixel, with the border replicated beyond the image.
    DEVICE int nearest(int x, int y) const {
        return clampi(y, 0, height - 1) * width + clampi(x, 0, width - 1);
    }
    // The size of a cost volume in 32-bit words, each of which holds four disparities.
    DEVICE unsigned words() const { return unsigned(width * height) * (stride / 4); }
};
