//! The methods on generated images, whose flow is known.

use super::cpu::CpuOpticalFlow;
use super::*;
use crate::vision::device::Cpu;
use crate::vision::verify::hash;

/// Each method, with whether it starts from an initial flow.
pub const KINDS: [(FlowMethod, bool); 4] = [
    (FlowMethod::Both, false),
    (FlowMethod::PatchMatch, false),
    (FlowMethod::DeepFlow, false),
    (FlowMethod::DeepFlow, true),
];

/// Smooth noise of several scales, at any position.
fn texture(x: f32, y: f32) -> [u8; 3] {
    let octave = |channel: u32, cell_px: f32| {
        let [x, y] = [x, y].map(|at| at / cell_px + 1000.0);
        let corner = |dx: u32, dy: u32| {
            (hash((x as u32 + dx) << 18 | (y as u32 + dy) << 2 | channel) % 80) as f32
        };
        let [right, down] = [x, y].map(|at| at.fract() * at.fract() * (3.0 - 2.0 * at.fract()));
        let row = |dy| corner(0, dy) + right * (corner(1, dy) - corner(0, dy));
        row(0) + down * (row(1) - row(0))
    };
    [0, 1, 2]
        .map(|channel| [3.0, 8.0, 23.0].map(|px| octave(channel, px)).iter().sum::<f32>() as u8)
}

/// Two translated views of a texture, and an initial flow that is about 2 px off and has holes.
pub struct Shifted {
    images: [Image<[u8; 3]>; 2],
    guess_px: Image<[f32; 2]>,
}

impl Shifted {
    pub fn new(size: Size, [u, v]: [f32; 2]) -> Self {
        let image =
            |t: f32| Image::from_fn(size, |x, y| texture(x as f32 - t * u, y as f32 - t * v));
        let guess = |x: usize, y: usize| match (x / 9 + y / 9) % 4 {
            1 => [f32::NAN, 1e10],
            _ => [u + 1.5, v - 1.0],
        };
        Self { images: [image(0.0), image(1.0)], guess_px: Image::from_fn(size, guess) }
    }

    pub fn size(&self) -> Size {
        self.guess_px.size()
    }

    pub fn input(&self, has_initial: bool) -> Input<'_> {
        Input { images: self.images.each_ref(), initial: has_initial.then_some(&self.guess_px) }
    }

    fn solve(&self, (method, has_initial): (FlowMethod, bool), settings: &FlowSettings) -> Flow {
        let (plan, mut flow) =
            (FlowPlan::new(self.size(), method, has_initial, settings), Flow::still(self.size()));
        CpuOpticalFlow::new(&Cpu, plan).unwrap().run(self.input(has_initial), &mut flow).unwrap();
        flow
    }
}

/// Settings under which these small images are searched at half size, as a 640x480 one is.
fn half_size_search() -> FlowSettings {
    FlowSettings { max_search_pixels: 10_000, ..FlowSettings::default() }
}

/// The mean end-point error and the confident share of the pixels in these columns and rows.
fn score(flow: &Flow, [columns, rows]: [std::ops::Range<usize>; 2], truth: [f32; 2]) -> [f32; 2] {
    let pixels: Vec<_> = rows.flat_map(|y| columns.clone().map(move |x| [x, y])).collect();
    let error = |[u, v]: [f32; 2]| (u - truth[0]).hypot(v - truth[1]);
    let errors = pixels.iter().map(|&at| error(flow.vectors_px[at])).sum::<f32>();
    let confident = pixels.iter().filter(|&&at| flow.confident[at]).count() as f32;
    [errors, confident].map(|total| total / pixels.len() as f32)
}

#[test]
fn each_method_has_sub_pixel_accuracy() {
    for (kind, shift_px, limit_px) in [
        (KINDS[0], [41.3, -20.6], 0.06),
        (KINDS[1], [41.3, -20.6], 0.25),
        (KINDS[2], [4.3, -2.6], 0.06),
        (KINDS[3], [41.3, -20.6], 0.06),
    ] {
        let flow = Shifted::new(Size::new(201, 143), shift_px).solve(kind, &half_size_search());
        let [error_px, confident] = score(&flow, [0..155, 25..143], shift_px);
        let [_, outside] = score(&flow, [198..201, 0..143], shift_px);
        println!("{kind:?}: {error_px} px, {confident} and {outside} confident");
        assert!(error_px < limit_px && confident > 0.9 && outside < 0.02);
    }
}

#[test]
fn a_small_fast_object_needs_patchmatch_and_what_it_occludes_is_not_confident() {
    let mut pair = Shifted::new(Size::new(200, 140), [0.0; 2]);
    for (image, left) in pair.images.iter_mut().zip([50, 110]) {
        for (x, y) in (0..30).flat_map(|x| (0..30).map(move |y| (x, y))) {
            image[[left + x, 50 + y]] = texture(x as f32 + 500.0, y as f32).map(|c| c / 2);
        }
    }
    let [both, alone] = [KINDS[0], KINDS[2]].map(|kind| pair.solve(kind, &FlowSettings::default()));
    let [found, missed] = [&both, &alone].map(|flow| score(flow, [53..77, 53..77], [60.0, 0.0]));
    let covered = score(&both, [113..137, 53..77], [0.0; 2]);
    println!("{found:?}, alone {missed:?}, covered {covered:?}");
    assert!(found[0] < 0.3 && found[1] > 0.9 && missed[0] > 30.0);
    assert!(covered[0] < 2.0 && covered[1] < 0.1);
}

#[test]
fn flow_is_robust_to_a_change_of_exposure() {
    let mut pair = Shifted::new(Size::new(160, 120), [12.5, 7.0]);
    pair.images[1] = pair.images[1].map(|pixel| pixel.map(|c| (0.7 * f32::from(c)) as u8));
    let [error_px, confident] =
        score(&pair.solve(KINDS[0], &half_size_search()), [0..140, 0..110], [12.5, 7.0]);
    println!("{error_px} px, {confident} confident");
    assert!(error_px < 0.5 && confident > 0.8);
}

#[test]
fn a_repeating_front_is_not_matched_with_another_of_its_windows() {
    // At half size the true match falls between two pixels, and the next window's falls on one.
    let (period_px, shift_px) = (11.0, [3.0, 1.0]);
    let front = |x: f32, y: f32| {
        let [across, down] = [x, y].map(|at| (at * std::f32::consts::TAU / period_px).sin());
        let is_front = (30.0..170.0).contains(&x) && (25.0..115.0).contains(&y);
        let stain = f32::from(texture(x / 8.0, y / 8.0)[0]) / 8.0;
        [(110.0 + stain + if is_front { 20.0 + 40.0 * (across + down) } else { 0.0 }) as u8; 3]
    };
    let size = Size::new(200, 140);
    let mut pair = Shifted::new(size, shift_px);
    pair.images = [0.0, 1.0].map(|t| {
        Image::from_fn(size, |x, y| front(x as f32 - t * shift_px[0], y as f32 - t * shift_px[1]))
    });
    let [both, matched] = [KINDS[0], KINDS[1]]
        .map(|kind| score(&pair.solve(kind, &half_size_search()), [35..165, 30..110], shift_px)[0]);
    assert!(both < 0.1 && matched > 3.0, "{both} px, and {matched} px by matches alone");
}

#[test]
fn a_faint_texture_is_followed_under_shading_that_changes() {
    let shift_px = [2.4, -1.3];
    let size = Size::new(200, 140);
    let mut pair = Shifted::new(size, shift_px);
    for (image, t) in pair.images.iter_mut().zip([0.0, 1.0]) {
        let shade = |x: usize| 150.0 + 50.0 * (x as f32 / 40.0 + 0.15 * t).sin();
        *image = Image::from_fn(size, |x, y| {
            image[[x, y]].map(|level| (shade(x) + f32::from(level) / 10.0) as u8)
        });
    }
    let by_colour = FlowSettings { colour_weight: 0.5, gradient_weight: 0.7, ..half_size_search() };
    let [own, other] = [half_size_search(), by_colour]
        .map(|settings| score(&pair.solve(KINDS[0], &settings), [0..190, 5..140], shift_px)[0]);
    assert!(own < 0.3 && other > 1.3 * own, "{own} px, and {other} px with more weight on colour");
}

#[test]
fn results_depend_on_neither_the_threads_nor_the_run_before() {
    let [pair, other] = [[9.5, 3.0], [-20.0, 1.0]].map(|px| Shifted::new(Size::new(150, 131), px));
    for kind in KINDS {
        let pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let (plan, mut again) = (
            FlowPlan::new(pair.size(), kind.0, kind.1, &half_size_search()),
            Flow::still(pair.size()),
        );
        let mut used = CpuOpticalFlow::new(&Cpu, plan).unwrap();
        used.run(other.input(kind.1), &mut again).unwrap();
        pool(7).install(|| used.run(pair.input(kind.1), &mut again)).unwrap();
        assert!(again == pool(1).install(|| pair.solve(kind, &half_size_search())), "{kind:?}");
    }
}

#[test]
fn flat_images_of_any_size_do_not_move_and_textured_ones_stay_finite() {
    for (width, height) in [(1, 1), (1, 40), (40, 1), (2, 3), (16, 16), (33, 21), (300, 2)] {
        let textured = Shifted::new(Size::new(width, height), [1.0, 1.0]);
        let images = [(); 2].map(|()| Image::filled(textured.size(), [90; 3]));
        let flat = Shifted { images, guess_px: Image::filled(textured.size(), [0.0; 2]) };
        for kind in KINDS {
            let [flat, textured] =
                [&flat, &textured].map(|pair| pair.solve(kind, &half_size_search()));
            assert!(flat.vectors_px.pixels().as_flattened().iter().all(|px| px.abs() < 1e-3));
            assert!(textured.vectors_px.pixels().as_flattened().iter().all(|px| px.is_finite()));
        }
    }
}
