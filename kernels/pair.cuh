// What matching and verification measure of an image pair. Twin of src/vision/pair.rs.
#pragma once
#include "frame.cuh"

constexpr int MAX_MATCHES = 512;

struct Match {
    uint16_t source, target;
    uint32_t inlier;
};

enum DenseSum { TESTED, AGREEING, CONFLICTING, SOURCE, TARGET, SOURCE_SQUARED, TARGET_SQUARED, PRODUCT, DENSE_SUMS };

struct RigidMeasure {
    Rigid target_from_source;
    int inliers;
    float conditioning, area_m2;
};

struct PairResult {
    unsigned long long dense[DENSE_SUMS];
    RigidMeasure rigid;
    int raw, unmasked, sorted;
    Match slots[MAX_MATCHES];
};
static_assert(sizeof(PairResult) == 4232);
