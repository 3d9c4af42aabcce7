use super::{Earlier, Evidence, FindMotion};
use crate::geometry::Size;
use crate::pipeline::StandaloneFrame;
use crate::synth::Scene;
use crate::vision::backend::Methods;
use crate::vision::cells::Cells;
use crate::vision::device::Cpu;
use crate::vision::frame::{IGNORED, Odds};
use crate::vision::scene_flow::FlowSolver;
use crate::vision::testing::{Rig, SMALL};
use bytemuck::Zeroable;

/// A frame in which the figure is walking through the view.
const NOW: usize = 104;

#[derive(Debug, PartialEq)]
struct FoundMask {
    pixels: Vec<Odds>,
    keypoints: Vec<Odds>,
    counts: [u32; 2],
}

fn earlier<'a, M: Methods>(
    rig: &Rig<M>,
    frame: &'a StandaloneFrame<M>,
    index: usize,
    age_s: f32,
) -> Earlier<'a, M> {
    Earlier { view: frame.view(), earlier_from_frame: rig.truth(index, NOW), age_s }
}

/// The mask of `frame`, taken at `NOW`, from the cues that are asked for.
fn find<M: Methods>(
    rig: &Rig<M>,
    frame: StandaloneFrame<M>,
    previous: &StandaloneFrame<M>,
    free_space: bool,
    flow: bool,
) -> FoundMask {
    find_knowing(rig, frame, previous, [free_space, flow], None, Zeroable::zeroed())
}

fn find_knowing<M: Methods>(
    rig: &Rig<M>,
    mut frame: StandaloneFrame<M>,
    previous: &StandaloneFrame<M>,
    [free_space, flow]: [bool; 2],
    known: Option<&M::Array<Odds>>,
    at_rest: Cells,
) -> FoundMask {
    let setup = &rig.setup;
    let level = setup.scene_flow_level();
    // The reference frames are from where the camera is now, but before the figure came.
    let here = rig.scene.world_from_camera(NOW - 1);
    let empty_room = rig.scene.clone().with_camera(move |_| here);
    let references = [0, 1].map(|index| rig.prepare(&empty_room.render(index)));
    let references: Vec<_> = references
        .iter()
        .zip([9.0, 1.0])
        .map(|(reference, age_s)| earlier(rig, reference, NOW - 1, age_s))
        .collect();
    let mut field = setup.device.zeroed(setup.layout.levels[level].range().len()).unwrap();
    let mut flow = flow.then(|| setup.scene_flow_solver(level).unwrap());
    if let Some(solver) = &mut flow {
        solver
            .solve(&frame.pyramid, &previous.pyramid, &rig.truth(NOW - 1, NOW), &mut field)
            .unwrap();
    }
    let evidence = Evidence {
        references: if free_space { &references } else { &[] },
        carried: Some(earlier(rig, previous, NOW - 1, 0.03)),
        flow: flow.map(|_| &field),
        angular_speed_rad_per_s: 0.1,
        depth_noise: setup.settings.noise.depth(),
        known,
        at_rest,
    };
    let mut motion = setup.motion().unwrap();
    let summary = motion.run(&frame.frame, &evidence, &mut frame.mask).unwrap();
    let keypoints = summary.keypoints.to_vec();
    assert_eq!(setup.device.download(&frame.mask.keypoints).unwrap()[..keypoints.len()], keypoints);
    FoundMask {
        pixels: setup.device.download(&frame.mask.pixels).unwrap(),
        keypoints,
        counts: [summary.moving_pixels, summary.pixels_with_depth],
    }
}

#[test]
fn either_cue_alone_finds_the_figure() {
    let rig = Rig::new(&Cpu, Scene::demo().with_size(SMALL));
    let truth = rig.scene.movable_mask(NOW);
    let frame = rig.frame(NOW).frame;
    for (free_space, flow) in [(true, false), (false, true)] {
        let found = find(&rig, rig.frame(NOW), &rig.frame(NOW - 1), free_space, flow);
        let with_depth = (0..found.pixels.len()).filter(|&at| frame.dense[at].depth_m > 0.0);
        let pairs: Vec<_> = with_depth
            .map(|at| (found.pixels[at] > 0, truth[[at % 160 * 2, at / 160 * 2]]))
            .collect();
        let both = pairs.iter().filter(|(ours, truth)| ours & truth).count();
        let either = pairs.iter().filter(|(ours, truth)| ours | truth).count();
        assert!(either > 500 && both * 10 > either * 8, "{both} of {either}");
        let on_figure = frame
            .found
            .iter()
            .zip(&found.keypoints)
            .filter(|(point, _)| truth[[point.x as usize, point.y as usize]]);
        assert!(
            on_figure.clone().filter(|(_, odds)| **odds > 0).count() * 10 > on_figure.count() * 9
        );
    }
}

#[test]
fn odds_are_carried_and_fade() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(Size::new(160, 120)));
    let mut previous = rig.frame(NOW - 1);
    assert_eq!(find(&rig, rig.frame(NOW), &previous, false, false).counts[0], 0);
    rig.mask_left(&mut previous, 0.5);
    let row = &find(&rig, rig.frame(NOW), &previous, false, false).pixels[60 * 160..][..160];
    assert!(
        row[..70].iter().all(|odds| (0..40).contains(odds))
            && row[..70].iter().filter(|&&odds| odds > 35).count() > 40,
        "{row:?}"
    );
    assert!(row[90..].iter().all(|&odds| odds <= 0), "{row:?}");
}

#[test]
fn what_was_ignored_is_not_carried_on_as_moving() {
    let rig = Rig::new(&Cpu, Scene::demo().with_size(SMALL));
    let mut previous = rig.frame(NOW - 1);
    previous.mask.pixels.fill(IGNORED);
    assert_eq!(find(&rig, rig.frame(NOW), &previous, false, false).counts[0], 0);
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_of_the_mask_gives_the_bits_of_its_twin() {
    use crate::vision::testing::{AWKWARD_SIZES, gpu};
    fn cases<M: Methods>(device: &M, size: Size) -> [FoundMask; 4] {
        let rig = Rig::with(
            device,
            Scene::demo().with_size(size),
            &["scene_flow.iterations=4", "scene_flow.warps=1"],
        );
        let mut previous = rig.frame(NOW - 1);
        rig.mask_left(&mut previous, 0.2);
        let pixels = 0..rig.setup.layout.grids.dense.size().area();
        let known = pixels.map(|at| [0, 0, IGNORED, 64, -16][at / 37 % 5]);
        let known = device.upload(&Vec::from_iter(known)).unwrap();
        let mut ignoring = rig.frame(NOW - 1);
        ignoring.mask.pixels = device.upload(&device.download(&known).unwrap()).unwrap();
        let at_rest = Cells::patchwork();
        [
            find(&rig, rig.frame(NOW), &previous, true, true),
            find(&rig, rig.empty(), &previous, false, false),
            find_knowing(&rig, rig.frame(NOW), &previous, [true; 2], Some(&known), at_rest),
            find(&rig, rig.frame(NOW), &ignoring, true, false),
        ]
    }
    for size in AWKWARD_SIZES {
        let twin = cases(&Cpu, size);
        assert!(cases(&gpu(), size) == twin, "at {size}");
        assert!(twin[0].counts[0] > 0 || size.width < 64);
    }
}
