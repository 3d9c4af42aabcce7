use super::{MatchPairs, PairResult};
use crate::geometry::{Pose, Size};
use crate::image::{Image, RgbdImage};
use crate::pipeline::{StandaloneFrame, inliers};
use crate::synth::Scene;
use crate::vision::Filter;
use crate::vision::backend::Methods;
use crate::vision::device::Cpu;
use crate::vision::frame::Keypoint;
use crate::vision::testing::{Rig, SMALL, apart};

fn room() -> Rig<Cpu> {
    Rig::new(&Cpu, Scene::room().with_size(SMALL))
}

fn pair<M: Methods>(
    rig: &Rig<M>,
    source: &StandaloneFrame<M>,
    target: &StandaloneFrame<M>,
) -> PairResult {
    rig.setup.matcher(1).unwrap().run(source.view(), &[target.view()]).unwrap()[0]
}

fn failed_filter(
    rig: &Rig<Cpu>,
    source: &StandaloneFrame<Cpu>,
    target: &StandaloneFrame<Cpu>,
) -> Option<Filter> {
    let result = pair(rig, source, target);
    rig.setup
        .settings
        .verify
        .judge(result.sorted, &result.rigid, &result.dense)
        .err()
        .map(|rejection| rejection.filter)
}

#[test]
fn a_pair_gives_its_true_motion_even_when_the_camera_has_rolled() {
    let (first, later) = (Scene::room().world_from_camera(0), Scene::room().world_from_camera(8));
    let rolled = later * Pose::rotation([0.0, 0.0, 2.0].into());
    let rig = Rig::new(
        &Cpu,
        Scene::room().with_size(SMALL).with_camera(move |i| [first, later, rolled][i.min(2)]),
    );
    for source in [1, 2] {
        let (from, to) = (rig.frame(source), rig.frame(0));
        let result = pair(&rig, &from, &to);
        assert_eq!(failed_filter(&rig, &from, &to), None);
        assert!(
            result.rigid.inliers > 100 && result.rigid.inliers * 10 > result.sorted * 9,
            "{:?}",
            result.rigid
        );
        assert!(apart(&result.rigid.target_from_source.to_pose(), &rig.truth(0, source)) < 0.01);
    }
}

#[test]
fn a_search_by_size_keeps_the_matches_of_a_camera_that_has_come_closer() {
    let first = Scene::room().world_from_camera(0);
    let closer = first * Pose::translation(0.1, 0.0, 0.7);
    let rig = Rig::new(
        &Cpu,
        Scene::room().with_size(SMALL).with_camera(move |i| [first, closer][i.min(1)]),
    );
    let (source, target) = (rig.frame(1), rig.frame(0));
    let mut matcher = rig.setup.matcher(1).unwrap();
    let by_size = matcher.run_by_size(source.view(), &[target.view()]).unwrap()[0];
    let (found, all) = (inliers(&by_size), inliers(&pair(&rig, &source, &target)));
    let kept = all.iter().filter(|own| found.contains(own)).count();
    assert!(all.len() > 30 && kept * 10 >= all.len() * 9, "{kept} of {}", all.len());
    // With fewer rivals, more matches pass the ratio test.
    assert!(found.len() > kept);
    assert!(apart(&by_size.rigid.target_from_source.to_pose(), &rig.truth(0, 1)) < 0.01);
}

#[test]
fn the_budget_keeps_the_nearest_matches_in_order() {
    let (rig, tight) = (room(), Rig::with(&Cpu, room().scene, &["matching.max_matches=30"]));
    let (source, target) = (rig.frame(3), rig.frame(0));
    let (all, few) = (pair(&rig, &source, &target), pair(&tight, &source, &target));
    let dots = |result: &PairResult| -> Vec<u32> {
        let dot =
            |a: &[u8], b: &[u8]| a.iter().zip(b).map(|(&a, &b)| u32::from(a) * u32::from(b)).sum();
        let ends = result
            .matches()
            .iter()
            .map(|pair| (usize::from(pair.source), usize::from(pair.target)));
        ends.map(|(from, to)| dot(&source.frame.descriptors[from], &target.frame.descriptors[to]))
            .collect()
    };
    assert!(all.sorted > 100 && dots(&all).is_sorted_by(|a, b| a >= b));
    assert_eq!(dots(&few), dots(&all)[..30]);
}

#[test]
fn masked_keypoints_are_not_matched() {
    let rig = room();
    let (mut source, target) = (rig.frame(3), rig.frame(0));
    let raw = pair(&rig, &source, &target).raw;
    rig.mask_left(&mut source, 0.5);
    let result = pair(&rig, &source, &target);
    assert!(result.raw == raw && result.unmasked > 30 && result.unmasked + 30 < raw);
    assert!(
        inliers(&result).iter().all(|pair| source.frame.found[usize::from(pair.source)].x >= 160.0)
    );
}

#[test]
fn each_filter_rejects_its_kind_of_bad_pair() {
    let rig = room();
    let target = rig.frame(0);
    assert_eq!(failed_filter(&rig, &rig.empty(), &target), Some(Filter::Matches));
    assert_eq!(failed_filter(&rig, &target, &rig.empty()), Some(Filter::Matches));

    // Frame 0's descriptors, at chosen pixels and depths.
    let placed = |place: &dyn Fn(usize) -> [f32; 3]| {
        let mut standalone = rig.frame(0);
        for (index, keypoint) in standalone.frame.keypoints.iter_mut().enumerate() {
            let [x, y, depth_m] = place(index);
            *keypoint = Keypoint { x, y, depth_m, scale_px: 2.0 };
        }
        standalone
    };
    let random = |index: usize, salt: usize| {
        (crate::vision::verify::hash((3 * index + salt) as u32) % 1000) as f32 / 1000.0
    };
    let scattered =
        placed(&|i| [320.0 * random(i, 0), 240.0 * random(i, 1), 0.5 + 7.0 * random(i, 2)]);
    let near = placed(&|i| [320.0 * random(i, 2), 240.0 * random(i, 0), 0.3 + 0.3 * random(i, 1)]);
    assert_eq!(
        failed_filter(
            &rig,
            &near,
            &placed(&|i| [320.0 * random(i, 1), 240.0 * random(i, 2), 0.5 + random(i, 0)])
        ),
        Some(Filter::Rigid)
    );
    assert_eq!(failed_filter(&rig, &scattered, &scattered), None);
    let line = placed(&|i| [320.0 * random(i, 0), 100.0 + 5.0 * random(i, 1), 2.0]);
    assert_eq!(failed_filter(&rig, &line, &line), Some(Filter::Conditioning));
    let spot = placed(&|i| [100.0 + 20.0 * random(i, 0), 100.0 + 20.0 * random(i, 1), 1.0]);
    assert_eq!(failed_filter(&rig, &spot, &spot), Some(Filter::Area));

    // The right third is unchanged, so it matches. The rest is nearer, or has other colours.
    let image = rig.scene.render(0);
    let changed = |colour: fn([u8; 3]) -> [u8; 3], depth: fn(u16) -> u16| {
        let colour = Image::from_fn(SMALL, |x, y| {
            if x < 210 { colour(image.colour()[[x, y]]) } else { image.colour()[[x, y]] }
        });
        let depth = Image::from_fn(SMALL, |x, y| {
            if x < 210 { depth(image.depth()[[x, y]]) } else { image.depth()[[x, y]] }
        });
        rig.prepare(&RgbdImage::new(colour, depth).unwrap())
    };
    let mut blocked = changed(|_| [90; 3], |depth| depth / 2);
    assert_eq!(failed_filter(&rig, &blocked, &target), Some(Filter::Conflict));
    assert_eq!(failed_filter(&rig, &target, &blocked), Some(Filter::Conflict));
    rig.mask_left(&mut blocked, 0.67);
    assert_eq!(failed_filter(&rig, &blocked, &target), None);
    assert_eq!(
        failed_filter(&rig, &changed(|rgb| rgb.map(|v| 255 - v), |depth| depth), &target),
        Some(Filter::Correlation)
    );
}

#[test]
fn place_recognition_scores_the_similar_keyframe_highest() {
    let rig = Rig::new(&Cpu, Scene::room().with_size(Size::new(640, 480)));
    let [source, similar, other] = [0, 10, 150].map(|index| rig.frame(index).frame);
    let mut matcher = rig.setup.matcher(3).unwrap();
    let scores = matcher.score_places(&source, &[&other, &similar, &rig.empty().frame]).unwrap();
    assert!(scores[1] > 30 && scores[0] * 4 < scores[1] && scores[2] == 0, "{scores:?}");
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_each_kernel_of_matching_and_verifying_agrees_with_its_twin() {
    use crate::vision::testing::{AWKWARD_SIZES, gpu};
    fn measure<M: Methods>(device: &M, size: Size, budget: &str) -> (Vec<PairResult>, Vec<u32>) {
        let rig = Rig::with(device, Scene::demo().with_size(size), &[budget]);
        let mut frames =
            [rig.frame(100), rig.frame(101), rig.frame(94), rig.frame(230), rig.empty()];
        rig.mask_left(&mut frames[1], 0.3);
        rig.mask_left(&mut frames[2], 0.3);
        let views = frames.each_ref().map(StandaloneFrame::view);
        let plain = frames.each_ref().map(|standalone| &standalone.frame);
        let mut matcher = rig.setup.matcher(5).unwrap();
        let mut results = Vec::new();
        let mut scores = Vec::new();
        for (source, targets) in [(0, 5), (4, 2), (2, 2), (1, 0)] {
            results.extend(matcher.run(views[source], &views[..targets]).unwrap());
            scores.extend(matcher.score_places(plain[source], &plain[..targets]).unwrap());
        }
        (results, scores)
    }
    let (mut verified, mut masked) = (0, 0);
    for (size, budget) in AWKWARD_SIZES.into_iter().zip([16, 1024, 333, 2048]) {
        let budget = format!("sift.max_keypoints={budget}");
        let (ours, our_scores) = measure(&gpu(), size, &budget);
        let (twins, twin_scores) = measure(&Cpu, size, &budget);
        assert_eq!(our_scores, twin_scores);
        for (ours, twin) in ours.iter().zip(&twins) {
            assert_eq!(
                (ours.raw, ours.unmasked, ours.rigid.inliers),
                (twin.raw, twin.unmasked, twin.rigid.inliers),
                "at {size}"
            );
            assert_eq!(ours.matches(), twin.matches());
            assert_eq!(ours.masked_matches(), twin.masked_matches());
            masked += twin.masked_matches().len();
            assert_eq!(ours.dense, twin.dense);
            let numbers = |result: &PairResult| {
                [
                    result.rigid.target_from_source.0.as_flattened(),
                    &[result.rigid.conditioning, result.rigid.area_m2],
                ]
                .concat()
            };
            for (a, b) in numbers(ours).into_iter().zip(numbers(twin)) {
                assert!(
                    (a - b).abs() <= 1e-6 * b.abs().max(1.0),
                    "{:?} and {:?}",
                    ours.rigid,
                    twin.rigid
                );
            }
            verified += usize::from(twin.dense.overlap() > 0.3);
        }
    }
    assert!(verified >= 10 && masked > 50, "{verified} verified, {masked} masked");
}

/// The shapes of the launches depend on the size of the batch.
#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_a_pair_measures_the_same_in_a_batch_of_any_size() {
    let rig = Rig::new(&crate::vision::testing::gpu(), Scene::demo());
    let frames = [100, 101, 94, 230].map(|index| rig.frame(index));
    let mut matcher = rig.setup.matcher(300).unwrap();
    let mut measure = |count: usize| {
        let targets = frames.iter().cycle().take(count);
        let (views, plain): (Vec<_>, Vec<_>) = targets.map(|one| (one.view(), &one.frame)).unzip();
        let scores = matcher.score_places(plain[1], &plain).unwrap().to_vec();
        let results = matcher.run(views[1], &views).unwrap().iter().zip(scores);
        let all = |(result, scores): (&PairResult, u32)| {
            let rigid = bytemuck::bytes_of(&result.rigid).to_vec();
            (scores, result.raw, result.matches().to_vec(), rigid, result.dense)
        };
        results.map(all).collect::<Vec<_>>()
    };
    let few = measure(4);
    assert!(few[0].2.len() > 200);
    for count in [10, 20, 40, 100, 300] {
        assert!(measure(count).iter().eq(few.iter().cycle().take(count)), "of {count}");
    }
}
