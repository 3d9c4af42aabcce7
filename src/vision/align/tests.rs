use super::{Align, Alignment, Correspondence, Problem, Schedule};
use crate::geometry::{Pose, Vec3, exp};
use crate::pipeline::{StandaloneFrame, correspondences, inliers};
use crate::synth::Scene;
use crate::vision::backend::Methods;
use crate::vision::device::Cpu;
use crate::vision::frame::Keypoint;
use crate::vision::matching::MatchPairs;
use crate::vision::testing::{Rig, SMALL, apart};
use nalgebra::Vector6;

fn perturbation() -> Pose {
    exp(&Vector6::new(0.012, -0.01, 0.015, 0.006, -0.008, 0.01))
}

fn matched<M: Methods>(
    rig: &Rig<M>,
    source: &StandaloneFrame<M>,
    target: &StandaloneFrame<M>,
) -> Vec<Correspondence> {
    let result = rig.setup.matcher(1).unwrap().run(source.view(), &[target.view()]).unwrap()[0];
    correspondences(&inliers(&result), &source.frame.found, &target.frame.found)
}

fn aligned(
    (rig, schedule): (&Rig<Cpu>, Schedule),
    [source, target]: [&StandaloneFrame<Cpu>; 2],
    start: Pose,
    correspondences: &[Correspondence],
    dense: bool,
) -> Alignment {
    let problem = Problem {
        target: target.view(),
        target_from_source: start,
        correspondences,
        dense: dense.into(),
        depth_noise: rig.setup.settings.noise.depth(),
    };
    let model = super::Model { schedule, ..rig.setup.align_model() };
    super::cpu::CpuAligner::new(&Cpu, &model, 1).unwrap().run(source.view(), &[problem]).unwrap()[0]
}

#[test]
fn each_term_alone_recovers_a_disturbed_pose() {
    let scene = Scene::room().with_size(SMALL).without_noise();
    for (sparse, dense, change) in [
        (true, false, "align.geometric_weight=1"),
        (false, true, "align.photometric_weight=0"),
        (false, true, "align.geometric_weight=0"),
    ] {
        let rig = Rig::with(&Cpu, scene.clone(), &[change]);
        let longer =
            Schedule { fine_iterations: 6, fine_iterations_after_ransac: 6, ..Schedule::default() };
        let (source, target) = (rig.frame(4), rig.frame(0));
        let truth = rig.truth(0, 4);
        let matches = if sparse { matched(&rig, &source, &target) } else { Vec::new() };
        let found =
            aligned((&rig, longer), [&source, &target], perturbation() * truth, &matches, dense);
        let error = apart(&found.target_from_source(), &truth);
        // Keypoints are noisy even where pixels are not.
        assert!(error < if sparse { 3e-3 } else { 1e-3 }, "{change}: {error}");
    }
}

#[test]
fn masked_pixels_do_not_bias_the_pose() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(SMALL));
    let wide = Schedule { cauchy_sigmas: 50.0, ..Schedule::default() };
    // The left half of the source is from another frame, as if everything there had moved.
    let (mut source, target, other) = (rig.frame(0), rig.frame(0), rig.frame(1));
    for (ours, theirs, width) in [
        (&mut source.frame.dense, &other.frame.dense, 160),
        (&mut source.frame.thumbnail, &other.frame.thumbnail, 80),
    ] {
        ours.chunks_mut(width)
            .zip(theirs.chunks(width))
            .for_each(|(ours, theirs)| ours[..width / 2].copy_from_slice(&theirs[..width / 2]));
    }
    let error = |source: &StandaloneFrame<Cpu>| {
        apart(
            &aligned((&rig, wide), [source, &target], Pose::identity(), &[], true)
                .target_from_source(),
            &Pose::identity(),
        )
    };
    let unmasked_error = error(&source);
    rig.mask_left(&mut source, 0.5);
    assert!(unmasked_error > 1e-3 && error(&source) < 1e-5, "{unmasked_error} {}", error(&source));
}

/// With a very wide loss, the gradient is linear in the residuals. Where they vanish, its change
/// under a twist equals the Hessian's column only if the Jacobian is the residuals' derivative.
#[test]
fn jacobians_match_finite_differences() {
    let flat = Schedule {
        coarse_iterations: 0,
        fine_iterations: 1,
        fine_iterations_after_ransac: 1,
        cauchy_sigmas: 100.0,
    };
    let check = |name: &str,
                 at: Pose,
                 step: f64,
                 tolerance: f64,
                 cost: &dyn Fn(Pose) -> super::Quadratic| {
        let hessian = cost(at).hessian;
        for axis in 0..6 {
            let gradient = |sign: f64| cost(exp(&Vector6::ith(axis, sign * step)) * at).gradient;
            let numeric = (gradient(1.0) - gradient(-1.0)) / (2.0 * step);
            let scales = hessian.diagonal().map(|other| (other * hessian[(axis, axis)]).sqrt());
            let error = (numeric - hessian.column(axis)).component_div(&scales).amax();
            assert!(error < tolerance, "{name}, axis {axis}: {error}");
        }
    };

    let rig = Rig::new(&Cpu, Scene::room().with_size(SMALL).without_noise());
    let frame = rig.frame(0);
    let camera = rig.setup.layout.grids.full;
    let pose = rig.truth(0, 12);
    let exact = frame.frame.found.iter().take(200).map(|&source| {
        let point: Vec3 = crate::geometry::Rigid::from(pose).apply(source.point(&camera));
        let [x, y] = camera.project(point);
        Correspondence { source, target: Keypoint { x, y, depth_m: point.z, ..source } }
    });
    let exact: Vec<_> = exact.collect();
    check("matches", pose, 1e-3, 1e-3, &|pose| {
        aligned((&rig, flat), [&frame; 2], pose, &exact, false).sparse()
    });

    // An image gradient is exact only within a pixel, so the source is shifted by half of one.
    let at = exp(&Vector6::new(0.0, 0.0, 0.0, 0.004, 0.004, 0.0));
    for change in ["align.photometric_weight=0", "align.geometric_weight=0"] {
        let rig = Rig::with(&Cpu, rig.scene.clone(), &[change]);
        let (first, second) = (rig.scene.world_from_camera(0), rig.scene.world_from_camera(0) * at);
        let scene = rig.scene.clone().with_camera(move |i| if i == 0 { first } else { second });
        let (source, target) = (rig.prepare(&scene.render(1)), rig.prepare(&scene.render(0)));
        check(change, at, 3e-4, 0.1, &|pose| {
            aligned((&rig, flat), [&source, &target], pose, &[], true).dense()
        });
    }
}

#[test]
fn nothing_to_align_leaves_the_pose_alone() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(SMALL));
    let found = aligned(
        (&rig, Schedule::default()),
        [&rig.empty(), &rig.frame(0)],
        perturbation(),
        &[],
        true,
    );
    assert!(
        apart(&found.target_from_source(), &perturbation()) < 1e-6
            && found.overlapping_pixels() == 0
    );
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_of_alignment_agrees_with_its_twin() {
    use crate::vision::testing::{AWKWARD_SIZES, gpu};
    fn solve<M: Methods>(device: &M, size: crate::geometry::Size) -> Vec<Alignment> {
        let rig = Rig::new(device, Scene::room().with_size(size));
        let (source, mut target, empty) = (rig.frame(3), rig.frame(0), rig.empty());
        rig.mask_left(&mut target, 0.2);
        let in_the_dark = rig.scene.clone().with_hardship(crate::synth::Hardship::Darkness, 0..1);
        let dark = rig.prepare(&in_the_dark.render(0));
        let matches = matched(&rig, &source, &target);
        let start = perturbation() * rig.truth(0, 3);
        let problems = [
            (&dark, &matches[..], true),
            (&target, &matches, true),
            (&target, &matches, false),
            (&target, &[], true),
            (&empty, &[], true),
        ];
        let problems = problems.map(|(target, correspondences, dense)| Problem {
            target: target.view(),
            target_from_source: start,
            correspondences,
            dense: dense.into(),
            depth_noise: rig.setup.settings.noise.depth(),
        });
        let mut aligner = rig.setup.aligner(5).unwrap();
        [
            aligner.run(source.view(), &problems).unwrap().to_vec(),
            aligner.run(empty.view(), &problems[3..]).unwrap().to_vec(),
        ]
        .concat()
    }
    for size in AWKWARD_SIZES {
        for (ours, twin) in solve(&gpu(), size).iter().zip(solve(&Cpu, size)) {
            let error = apart(&ours.target_from_source(), &twin.target_from_source());
            assert!(error < 2e-5, "{error} at {size}");
            let counts = |found: &Alignment| {
                [found.inliers(), found.overlapping_pixels(), found.fitting_pixels()]
            };
            assert!(
                counts(ours).iter().zip(counts(&twin)).all(|(a, b)| a.abs_diff(b) <= 3),
                "{:?} {:?}",
                counts(ours),
                counts(&twin)
            );
            for (a, b) in [(ours.sparse(), twin.sparse()), (ours.dense(), twin.dense())] {
                assert!((a.hessian - b.hessian).norm() <= 5e-3 * b.hessian.norm(), "at {size}");
            }
        }
    }
}
