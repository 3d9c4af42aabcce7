// The 3x3 SVD behind the Kabsch fit, whose CPU twin is src/geometry/rigid_fit.rs.
#pragma once
#include "common.cuh"

// The singular values of `a`, largest first, and its first two left and right vectors, by one-sided
// Jacobi rotations. The third vectors follow by cross products, which rules out a reflection.
struct Svd {
    double values[3], left[3][3], right[3][3];

    // `start` holds the rows of any rotation. The nearer it is to `right`, the fewer sweeps are needed.
    DEVICE Svd(const double (&a)[3][3], const double (&start)[3][3]) {
        for (int c = 0; c < 3; ++c) {
            for (int r = 0; r < 3; ++r) left[c][r] = inner(a[r], start[c]), right[c][r] = start[c][r];
        }
#pragma unroll 1
        for (int sweep = 0; sweep < 12; ++sweep) {
            if (!(orthogonalise<0, 1>() | orthogonalise<0, 2>() | orthogonalise<1, 2>())) break;
        }
        for (int c = 0; c < 3; ++c) values[c] = sqrt(inner(left[c], left[c]));
        sort_pair<0, 1>(), sort_pair<1, 2>(), sort_pair<0, 1>();
        for (int c = 0; c < 2; ++c) {
            const double scale = 1.0 / values[c];
            for (int r = 0; r < 3; ++r) left[c][r] *= scale;
        }
        complete_basis(left), complete_basis(right);
    }

    DEVICE double rotation(int r, int c) const {
        return left[0][r] * right[0][c] + left[1][r] * right[1][c] + left[2][r] * right[2][c];
    }

private:
    DEVICE static double inner(const double (&a)[3], const double (&b)[3]) {
        return fma(a[0], b[0], fma(a[1], b[1], a[2] * b[2]));
    }
    DEVICE static void complete_basis(double (&v)[3][3]) {
        for (int r = 0; r < 3; ++r) {
            v[2][r] = v[0][(r + 1) % 3] * v[1][(r + 2) % 3] - v[0][(r + 2) % 3] * v[1][(r + 1) % 3];
        }
    }
    DEVICE static void rotate(double (&p)[3], double (&q)[3], double cosine, double sine) {
        for (int r = 0; r < 3; ++r) {
            const double old = p[r];
            p[r] = fma(cosine, old, -sine * q[r]);
            q[r] = fma(sine, old, cosine * q[r]);
        }
    }
    // Applies one Jacobi rotation. Returns false if the two columns were already orthogonal.
    template <int P, int Q>
    DEVICE bool orthogonalise() {
        const double pp = inner(left[P], left[P]), qq = inner(left[Q], left[Q]), pq = inner(left[P], left[Q]);
        if (!(pq * pq > 1e-22 * pp * qq && fabs(pq) > 1e-36)) return false;
        // Any angle keeps the decomposition exact, so a rough one will do: the next sweep corrects it.
        const float ratio = __fdividef(0.5 * (qq - pp), pq), square = fmaf(ratio, ratio, 1.0f);
        const double tangent =
            square < 1e30f ? __fdividef(1.0f, ratio + copysignf(square * rsqrtf(square), ratio)) : __fdividef(0.5f, ratio);
        const double cosine = rsqrt(fma(tangent, tangent, 1.0));
        rotate(left[P], left[Q], cosine, cosine * tangent);
        rotate(right[P], right[Q], cosine, cosine * tangent);
        return true;
    }
    template <int P, int Q>
    DEVICE void sort_pair() {
        if (values[P] >= values[Q]) return;
        const double smaller = values[P];
        values[P] = values[Q];
        values[Q] = smaller;
        rotate(left[P], left[Q], 0.0, 1.0);
        rotate(right[P], right[Q], 0.0, 1.0);
    }
};
