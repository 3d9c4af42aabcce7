//! The CPU backend against a scalar reference implementation, and the kernels against the CPU.

use super::cpu::CpuSgm;
use super::*;
use crate::image::Image;

/// Slabs at several disparities up to `max_disparity`, with noise, a flat patch and a saturated
/// band, so that every filter has something to do.
fn pair(size: Size, max_disparity: usize) -> [Image<u8>; 2] {
    let hash = |x: usize, y: usize, key: usize| {
        let mixed = ((x * 7919 + y * 104_729 + key) as u32).wrapping_mul(0x9e37_79b1);
        ((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 24) as u8
    };
    let wall = |x: usize, y: usize| hash(x / 3, y / 2, 0) / 2 + hash(x, y, 1) / 8;
    [0, 1].map(|side| {
        Image::from_fn(size, |x, y| match (x / 23, y / 13) {
            (1, 1) => 90,
            (_, 2) => 255,
            (i, j) => {
                let shift = side * usize::from(hash(i, j, 2)) * max_disparity / 256;
                wall(x + shift, y) + hash(x, y, 3 + side) / (4 << (i % 4))
            }
        })
    })
}

fn solved(sgm: &mut dyn Sgm, [left, right]: &[Image<u8>; 2]) -> Vec<u16> {
    sgm.upload([left.pixels(), right.pixels()]).unwrap();
    sgm.solve().unwrap();
    sgm.disparities().unwrap().to_vec()
}

/// Both costs and every number of paths, with disparities that fill part of a chunk, one, or all.
fn variants() -> impl Iterator<Item = StereoSettings> {
    let defaults = StereoSettings::default();
    let plain = StereoSettings { median: false, speckle_area_px: 0, sub_pixel: false, ..defaults };
    [
        defaults,
        StereoSettings { disparities: 1, ..defaults },
        StereoSettings { disparities: 3, paths: 4, fill: true, ..defaults },
        StereoSettings { disparities: 32, paths: 5, speckle_area_px: 9, ..defaults },
        StereoSettings { disparities: 45, block_cost: true, speckle_step_px: 0, ..defaults },
        StereoSettings { disparities: 70, block_cost: true, block_radius_px: 5, ..plain },
        StereoSettings { disparities: 131, fill: true, uniqueness_percent: 40, ..defaults },
        StereoSettings { disparities: 256, small_penalty: 85, large_penalty: 85, ..plain },
    ]
    .into_iter()
}

type Volume = Vec<Vec<i32>>;

fn reference_costs(params: &SgmParams, pair: &[Image<u8>; 2]) -> Volume {
    let (width, height) = (params.width as i32, params.height as i32);
    let nearest =
        |x: i32, y: i32| (y.clamp(0, height - 1) * width + x.clamp(0, width - 1)) as usize;
    let grey = |side: usize, x: i32, y: i32| i32::from(pair[side].pixels()[nearest(x, y)]);
    let sobel = |side: usize, x: i32, y: i32| {
        let x = x.clamp(0, width - 1);
        let slope = |y| grey(side, x + 1, y) - grey(side, x - 1, y);
        let cap = i32::from(SOBEL_CAP);
        (slope(y - 1) + 2 * slope(y) + slope(y + 1)).clamp(-cap, cap) + cap
    };
    let window =
        |radius: i32| (-radius..=radius).flat_map(move |j| (-radius..=radius).map(move |i| (i, j)));
    let cost = |x: i32, y: i32, d: i32| {
        let columns = [x, x - d];
        let spans = |value: &dyn Fn(usize, i32, i32) -> i32| {
            let outside = |side: usize| {
                let (own, x) = (value(1 - side, columns[1 - side], y), columns[side]);
                let mut span = [-1, 0, 1].map(|i| (value(side, x, y) + value(side, x + i, y)) / 2);
                span.sort();
                (own - own.clamp(span[0], span[2])).abs()
            };
            outside(0).min(outside(1))
        };
        if d > x {
            OUTSIDE_COST.into()
        } else if params.block_cost != 0 {
            spans(&sobel) + spans(&grey) / 4
        } else {
            let darker = |side: usize, (i, j)| {
                grey(side, columns[side] + i, y + j) < grey(side, columns[side], y)
            };
            let differing = window(2).filter(|&at| darker(0, at) != darker(1, at)).count() as i32;
            differing + (grey(0, x, y) - grey(1, x - d, y)).abs().min(BRIGHTNESS_CAP.into()) / 4
        }
    };
    let volume = |cost: &dyn Fn(i32, i32, i32) -> i32| -> Volume {
        let pixel = |at: i32| {
            (0..params.disparities as i32).map(|d| cost(at % width, at / width, d)).collect()
        };
        (0..width * height).map(pixel).collect()
    };
    let pixel_costs = volume(&cost);
    if params.block_cost == 0 {
        return pixel_costs;
    }
    volume(&|x, y, d| {
        let block = window(params.block_radius_px as i32)
            .map(|(i, j)| pixel_costs[nearest(x + i, y + j)][d as usize]);
        ((block.sum::<i32>() * params.block_gain as i32 + (1 << 15)) >> 16).min(MAX_COST.into())
    })
}

fn reference_sums(params: &SgmParams, left: &[u8], costs: &Volume) -> Volume {
    let (width, height, count) =
        (params.width as i32, params.height as i32, params.disparities as usize);
    let directions: &[[i32; 2]] = match params.paths {
        4 => &[[1, 0], [-1, 0], [0, 1], [0, -1]],
        5 => &[[1, 0], [-1, 0], [0, 1], [1, 1], [-1, 1]],
        _ => &[[1, 0], [-1, 0], [0, 1], [1, 1], [-1, 1], [0, -1], [1, -1], [-1, -1]],
    };
    let mut sums = vec![vec![0; count]; costs.len()];
    for &[dx, dy] in directions {
        let mut path = costs.clone();
        for step in 0..width * height {
            let at = if dy * 2 + dx > 0 { step } else { width * height - 1 - step };
            let (x, y, at) = (at % width - dx, at / width - dy, at as usize);
            if (0..width).contains(&x) && (0..height).contains(&y) {
                let from = (y * width + x) as usize;
                let [small, large] = params.penalties(left[at].abs_diff(left[from])).map(i32::from);
                let before = path[from].clone();
                let minimum = *before.iter().min().unwrap();
                for d in 0..count {
                    let beside = before[d.saturating_sub(1)].min(before[(d + 1).min(count - 1)]);
                    path[at][d] += before[d].min(beside + small).min(minimum + large) - minimum;
                }
            }
            sums[at].iter_mut().zip(&path[at]).for_each(|(sum, cost)| *sum += cost);
        }
    }
    sums
}

/// Whole disparities, up to and including the speckle filter.
fn reference_disparities(params: &SgmParams, pair: &[Image<u8>; 2]) -> Vec<Option<usize>> {
    let (sums, size) =
        (reference_sums(params, pair[0].pixels(), &reference_costs(params, pair)), params.size());
    let left_best: Vec<(i32, usize)> =
        sums.iter().map(|sums| sums.iter().copied().zip(0..).min().unwrap()).collect();
    let checked = Image::from_fn(size, |x, y| {
        let (row, sums) = (&left_best[y * size.width..][..size.width], &sums[y * size.width + x]);
        let (best, winner) = row[x];
        let margin = 100 - params.uniqueness_percent as i32;
        let right_x = x.checked_sub(winner)?;
        let right_best =
            (0..size.width).filter(|&x| x == right_x + row[x].1).map(|x| row[x]).min()?;
        let is_ambiguous =
            (0..sums.len()).any(|d| d.abs_diff(winner) > 1 && sums[d] * margin < 100 * best);
        (!is_ambiguous && right_best.1.abs_diff(winner) <= params.left_right_px as usize)
            .then_some(winner)
    });
    let around = |x: usize, y: usize, k: usize| {
        [
            (x + k % 3).saturating_sub(1).min(size.width - 1),
            (y + k / 3).saturating_sub(1).min(size.height - 1),
        ]
    };
    let smooth = Image::from_fn(size, |x, y| {
        let mut known: Vec<usize> = (0..9).filter_map(|k| checked[around(x, y, k)]).collect();
        known.sort();
        let voted = params.median != 0 && (checked[[x, y]].is_some() || known.len() >= 5);
        if voted { Some(known[(known.len() - 1) / 2]) } else { checked[[x, y]] }
    });
    let kept = Image::from_fn(size, |x, y| {
        let mut region = vec![[x, y]];
        let mut done = 0;
        while done < region.len() && region.len() < params.speckle_area_px as usize {
            let [x, y] = region[done];
            let own = smooth[[x, y]]?;
            for other in [1, 3, 5, 7].map(|k| around(x, y, k)) {
                let near =
                    |d: usize| d.abs_diff(own) * usize::from(STEPS) <= params.speckle_step as usize;
                if smooth[other].is_some_and(near) && !region.contains(&other) {
                    region.push(other);
                }
            }
            done += 1;
        }
        smooth[[x, y]].filter(|_| region.len() >= params.speckle_area_px as usize)
    });
    kept.pixels().to_vec()
}

#[test]
fn the_simd_code_equals_the_scalar_reference() {
    let (mut found, mut holes) = (0, 0);
    for size in [Size::new(1, 1), Size::new(2, 30), Size::new(67, 25), Size::new(261, 7)] {
        for settings in variants() {
            let params =
                SgmParams::new(size, &StereoSettings { sub_pixel: false, fill: false, ..settings });
            // The reference has no test for flatness, so no pixel is left flat.
            let mut images = pair(size, params.disparities as usize / 2);
            images[0]
                .pixels_mut()
                .iter_mut()
                .enumerate()
                .for_each(|(i, grey)| *grey ^= (i * i % 7) as u8);
            let actual = solved(&mut CpuSgm::new(&params), &images);
            let mut flat = 0;
            for (&actual, expected) in actual.iter().zip(reference_disparities(&params, &images)) {
                let expected = expected.map_or(HOLE, |whole| whole as u16 * STEPS);
                assert!(actual == expected || actual == HOLE, "{size}, {settings:?}");
                flat += usize::from(actual != expected);
                *(if actual == HOLE { &mut holes } else { &mut found }) += 1;
            }
            assert!(flat <= 1 + size.area() / 500, "{flat} more holes at {size}, {settings:?}");
        }
    }
    assert!(found > 5000 && holes > 5000, "{found} found, {holes} holes");
}

#[test]
fn neither_the_threads_nor_the_pair_before_change_the_result() {
    let size = Size::new(150, 70);
    for settings in variants() {
        let params = SgmParams::new(size, &settings);
        let images = pair(size, 40);
        let [one, five] = [1, 5].map(|threads| {
            let mut sgm = CpuSgm::new(&params);
            if threads > 1 {
                solved(&mut sgm, &pair(size, 9));
            }
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| solved(&mut sgm, &images))
        });
        assert!(one == five, "{settings:?}");
    }
}

#[cfg(feature = "cuda")]
fn assert_twins(size: Size) {
    let gpu = crate::vision::testing::gpu();
    for settings in variants() {
        let params = SgmParams::new(size, &settings);
        let (mut cpu, mut cuda) =
            (CpuSgm::new(&params), cuda::CudaSgm::new(&gpu, &params).unwrap());
        for max_disparity in [params.disparities as usize, 5] {
            let images = pair(size, max_disparity);
            let (expected, actual) = (solved(&mut cpu, &images), solved(&mut cuda, &images));
            let differ = |at: &usize| expected[*at] != actual[*at];
            let first = (0..size.area()).find(differ).map(|at| (at, expected[at], actual[at]));
            let count = (0..size.area()).filter(differ).count();
            assert_eq!(first, None, "{count} pixels differ at {size}, {settings:?}");
            assert!(cpu.depths(4e6).unwrap() == cuda.depths(4e6).unwrap());
        }
    }
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_of_stereo_equals_its_twin() {
    for size in [Size::new(1, 1), Size::new(35, 18), Size::new(133, 2)] {
        assert_twins(size);
    }
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_stereo_equals_its_twin_at_awkward_sizes() {
    for [width, height] in [[2, 40], [67, 45], [261, 9], [641, 479], [1283, 70], [90, 1100]] {
        assert_twins(Size::new(width, height));
    }
}
