use super::*;
use crate::geometry::{Intrinsics, Pinhole, Rigid, Size, exp};
use crate::vision::frame::Texel;
use fearless_simd::{Level, dispatch};

/// Each level that this processor can run, not only the one that [`on_simd`] picks.
pub(crate) fn levels() -> Vec<Level> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let lower = [best.as_avx2().map(Level::Avx2), best.as_sse2().map(Level::Sse2)];
    #[cfg(not(target_arch = "x86_64"))]
    let lower = [None];
    lower.into_iter().flatten().chain([best]).collect()
}

const STARTS: [i32; LANES] = [3, 0, 90, 17, 17, 5, -1, 1000, 92, 8, 61, 2, 44, 45, 46, 99];

fn gathers<S: Simd, const N: usize>(simd: S) {
    let values: Vec<f32> = (0..100).map(|i| i as f32).collect();
    let found = gather::<S, N>(&values, Ints::load_array(simd, STARTS));
    for (lane, record) in records(found).into_iter().enumerate() {
        let start = (STARTS[lane] as usize).min(values.len() - N);
        assert_eq!(record, values[start..start + N], "{N} fields, lane {lane}");
        assert_eq!(found.map(|field| field[lane]), record);
    }
}

#[test]
fn gathering_reads_each_record_and_stays_in_range() {
    for level in levels() {
        dispatch!(level, simd => {
            gathers::<_, 1>(simd);
            gathers::<_, 2>(simd);
            gathers::<_, 4>(simd);
            gathers::<_, 8>(simd);
            let bytes: Vec<i8> = (-50..50).collect();
            let found = gather_bytes(&bytes, Ints::load_array(simd, STARTS));
            assert_eq!(found.to_array(), STARTS.map(|at| (at as u32).min(99) as i32 - 50));
        });
    }
}

fn agrees_with_scalars<S: Simd>(simd: S) {
    let camera = Pinhole::new(&Intrinsics::pinhole(51.7, 51.6, 31.8, 25.5), Size::new(64, 48));
    let rigid = Rigid::from(exp(&nalgebra::Vector6::new(0.3, -0.2, 0.1, 0.04, -0.09, 0.2)));
    let texel = |i: i16| Texel {
        depth_m: 0.7 + 0.13 * f32::from(i),
        intensity: f32::from(i),
        normal: [-1000 * i, 77 * i, i - 32767],
        free_mm: 5000 * i as u16,
    };
    let texels: Vec<Texel> = (0..13).map(texel).collect();
    let loaded = Texels::load(simd, &texels);
    let [u, v] =
        Points::of_row(&camera, [20, 7], loaded.depth_m).transformed(&rigid).projected(&camera);
    for (lane, texel) in texels.iter().enumerate() {
        let point = rigid.apply(camera.unproject((20 + lane) as f32, 7.0, texel.depth_m));
        assert_eq!([u[lane], v[lane]], camera.project(point));
        let Points { x, y, z } = loaded.normal();
        assert_eq!([x[lane], y[lane], z[lane]], <[f32; 3]>::from(texel.normal()));
        assert_eq!(loaded.free_m()[lane], f32::from(texel.free_mm) * 0.001);
    }
    assert_eq!(loaded.depth_m.as_slice()[13..], [0.0; 3]);
    assert_eq!(Texels::masked(simd, &[1, -1, 0, 5, 9], false).to_bitmask(), 0b11001);
    assert_eq!(Texels::masked(simd, &[1, -1, 0, 5, 9], true).to_bitmask(), 0b101);
    assert_eq!(clamp(simd.floats(f32::NAN), 2.0, 3.0)[0], 2.0);
}

#[test]
fn vectors_round_as_scalars_do() {
    levels().into_iter().for_each(|level| dispatch!(level, simd => agrees_with_scalars(simd)));
}

#[test]
fn greater_and_lesser_return_the_second_operand_for_nan_and_equal_zeros() {
    let values = [f32::NAN, -0.0, 0.0, 1.5];
    let a: [f32; LANES] = std::array::from_fn(|i| values[i / 4]);
    let b: [f32; LANES] = std::array::from_fn(|i| values[i % 4]);
    for level in levels() {
        let [high, low] = dispatch!(level, simd => {
            let (a, b) = (Floats::load_array(simd, a), Floats::load_array(simd, b));
            [greater(a, b).to_array(), lesser(a, b).to_array()]
        });
        for (lane, (a, b)) in a.into_iter().zip(b).enumerate() {
            assert_eq!(high[lane].to_bits(), if a > b { a } else { b }.to_bits(), "{a}, {b}");
            assert_eq!(low[lane].to_bits(), if a < b { a } else { b }.to_bits(), "{a}, {b}");
        }
    }
}
