// A part of the image, as cells of a coarse grid. Twin of src/vision/cells.rs.
#pragma once
#include "common.cuh"

struct Cells {
    static constexpr int SIDE = 32;
    uint32_t rows[SIDE];

    DEVICE bool hold(int x, int y, const Pinhole& camera) const {
        return rows[y * SIDE / camera.height] >> x * SIDE / camera.width & 1;
    }
};
