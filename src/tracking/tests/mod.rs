//! The mapper over made-up edges, with every problem solved on the spot.

mod large_map;

use crate::estimator::{Factor, Node, Pass, PoseGraph};
use crate::geometry::{Calibration, Intrinsics, Pose, Size};
use crate::loop_closure::optimise_and_find_false_edges;
use crate::map::{Edge, EdgeKind, FrameId, Map, MapEvent, MapSettings, View};
use crate::optim::{displacement_m, isotropic_information};
use crate::pipeline::{Settings, Setup};
use crate::tracking::mapping::mapper::Mapper;
use crate::tracking::mapping::pose::NewFrame;
use crate::vision::device::Cpu;
use std::f64::consts::TAU;
use std::sync::Arc;

/// A frame without keypoints.
fn new_frame(id: FrameId) -> NewFrame {
    NewFrame {
        id,
        view: Arc::new(View { observations: Arc::default(), capture: None }),
        gap_s: 0.03,
        has_new_backdrop: false,
    }
}

fn edge(source: FrameId, target: FrameId, target_from_source: Pose, kind: EdgeKind) -> Edge {
    let information = isotropic_information(0.005);
    let mut edge = Edge::gaussian([source, target], kind, target_from_source, information);
    edge.passed_loop_checks = true;
    edge
}

fn along(metres: f64) -> Pose {
    Pose::translation(metres, 0.0, 0.0)
}

/// An image pair whose source is `metres` along x from its target.
pub(crate) fn pair(source: FrameId, target: FrameId, metres: f64) -> Edge {
    edge(source, target, along(metres), EdgeKind::Pair)
}

/// A mapper that has frame 0.
pub(crate) fn begun(settings: MapSettings) -> Mapper {
    let calibration = Calibration::registered(Intrinsics::pinhole(500.0, 500.0, 320.0, 240.0), 1e3);
    let setup = Setup::new(&Cpu, &Settings::default(), &calibration, Size::new(640, 480)).unwrap();
    let mut mapper = Mapper::new(Map::default(), settings, setup.camera(None));
    mapper.begin_segment(&new_frame(0));
    mapper
}

/// Adds the source of `edges`, which becomes a keyframe unless an edge has overlap.
pub(crate) fn add(mapper: &mut Mapper, edges: impl Into<Vec<Edge>>) {
    let edges = edges.into();
    let frame = edges[0].source;
    mapper
        .add_frame(&new_frame(frame), Some(frame - 1), &Default::default(), edges, &mut |_, _| None)
        .unwrap();
}

pub(crate) fn x_m(mapper: &Mapper, frame: FrameId) -> f64 {
    mapper.map().pose(frame).unwrap().world_from_camera.translation.x
}

fn solve_locally(mapper: &mut Mapper) {
    let solution = mapper.local_problem(mapper.map().keyframes().len() - 1).unwrap().solve();
    mapper.adopt_keyframes(solution);
}

fn solve_globally(mapper: &mut Mapper) {
    let solution = mapper.global_problem(Pass::First).unwrap().solve();
    mapper.adopt_keyframes(solution);
}

/// Twenty poses round a circle of 2 m.
fn on_ring(index: usize) -> Pose {
    let rotated =
        |index: usize| Pose::rotation([0.0, TAU * index as f64 / 20.0, 0.0].into()) * along(2.0);
    rotated(0).inv_mul(&rotated(index))
}

/// The ring as steps that each err by 2 cm, and a loop that says where 19 is from 0.
fn ring(closing: Pose) -> PoseGraph {
    let step = on_ring(1) * Pose::translation(0.0, 0.02, 0.0);
    let poses = std::iter::successors(Some(Pose::identity()), |pose| Some(pose * step)).take(20);
    let node = |(index, world_from_camera)| Node { world_from_camera, is_fixed: index == 0 };
    let factor =
        |edge: Edge| Factor { source: edge.source, target: edge.target, edge: Arc::new(edge) };
    let steps = (1..20).map(|index| edge(index, index - 1, step, EdgeKind::Pair));
    PoseGraph {
        nodes: poses.enumerate().map(node).collect(),
        factors: steps.chain([edge(19, 0, closing, EdgeKind::Loop)]).map(factor).collect(),
    }
}

/// Keyframes 1 m apart, each with edges to the two before it.
fn corridor(settings: MapSettings, keyframes: usize, overlap: fn(FrameId) -> f64) -> Mapper {
    let mut mapper = begun(settings);
    for frame in 1..keyframes {
        let mut edges = vec![pair(frame, frame - 1, 1.0)];
        edges[0].overlap = overlap(frame);
        edges.extend((frame > 1).then(|| pair(frame, frame - 2, 2.0)));
        add(&mut mapper, edges);
    }
    solve_globally(&mut mapper);
    mapper
}

#[test]
fn a_true_loop_takes_out_the_drift() {
    let mut graph = ring(on_ring(19));
    let error_m = |graph: &PoseGraph| {
        displacement_m(&graph.nodes[19].world_from_camera.inv_mul(&on_ring(19)))
    };
    assert!(error_m(&graph) > 0.35);
    let pruned = optimise_and_find_false_edges(&mut graph, &MapSettings::default());
    assert!(error_m(&graph) < 0.025, "{}", error_m(&graph));
    assert!(pruned.is_empty());
}

#[test]
fn a_false_loop_is_pruned_and_bends_nothing() {
    let before = ring(Pose::translation(0.0, 3.0, 0.0) * on_ring(19));
    let mut after = before.clone();
    let pruned = optimise_and_find_false_edges(&mut after, &MapSettings::default());
    assert_eq!(pruned.iter().map(|edge| edge.kind).collect::<Vec<_>>(), [EdgeKind::Loop]);
    for (before, after) in before.nodes.iter().zip(&after.nodes) {
        assert!(displacement_m(&before.world_from_camera.inv_mul(&after.world_from_camera)) < 1e-6);
    }
}

/// Frames 0 to 3 in a row, of which the last has lost its only edge.
fn with_last_keyframe_cut_off() -> Mapper {
    let mut mapper = begun(MapSettings::default());
    add(&mut mapper, [pair(1, 0, 0.1)]);
    add(&mut mapper, [pair(2, 1, 0.1), pair(2, 0, 0.2)]);
    add(&mut mapper, [pair(3, 2, 0.1)]);
    mapper.prune(&mapper.map().keyframes()[3].edges.clone());
    mapper
}

#[test]
fn a_keyframe_whose_edges_are_false_gets_its_own_segment_and_is_merged_back_later() {
    let mut mapper = with_last_keyframe_cut_off();
    let segments = |mapper: &Mapper| [0, 1, 2, 3].map(|at| mapper.map().pose(at).unwrap().segment);
    assert_eq!(segments(&mapper), [0, 0, 0, 1]);
    assert_eq!(mapper.loop_closer().pruned_edges(), 1);

    add(&mut mapper, [pair(4, 3, 0.1), pair(4, 0, 1.0), pair(4, 1, 0.9)]);
    solve_globally(&mut mapper);
    assert_eq!(segments(&mapper), [0; 4]);
    let third = mapper.map().pose(3).unwrap().world_from_camera;
    assert!(displacement_m(&third.inv_mul(&along(0.9))) < 1e-6);
}

#[test]
fn a_solution_from_before_a_merge_is_dropped_and_its_work_is_done_again() {
    let mut mapper = with_last_keyframe_cut_off();
    let stale = mapper.local_problem(mapper.map().keyframes().len() - 1).unwrap().solve();
    add(&mut mapper, [pair(4, 3, 0.1), pair(4, 0, 1.0), pair(4, 1, 0.9)]);
    let revision = mapper.map().revision();
    mapper.adopt_keyframes(stale);
    assert_eq!(mapper.map().revision(), revision);
    assert_eq!(mapper.local_problem(mapper.map().keyframes().len() - 1).unwrap().edges(), 6);
}

#[test]
fn the_events_keep_a_copy_of_the_keyframes_through_a_split_a_merge_and_a_solve() {
    let mut mapper = with_last_keyframe_cut_off();
    add(&mut mapper, [pair(4, 3, 0.1), pair(4, 0, 1.0), pair(4, 1, 0.93)]);
    solve_globally(&mut mapper);

    let mut copy = Vec::new();
    let mut merges = Vec::new();
    for event in mapper.take_events() {
        match event {
            MapEvent::KeyframeAdded { keyframe, segment, world_from_camera } => {
                assert_eq!(keyframe, copy.len());
                copy.push((segment, world_from_camera));
            }
            MapEvent::KeyframeMoved { keyframe, segment, world_from_camera } => {
                copy[keyframe] = (segment, world_from_camera);
            }
            MapEvent::SegmentsMerged { kept, absorbed, kept_from_absorbed } => {
                merges.push((kept, absorbed));
                assert!((kept_from_absorbed.translation.x - 0.6).abs() < 1e-9);
            }
            MapEvent::KeyframeEvicted { .. } => panic!("the map is within its budget"),
        }
    }
    let poses = mapper.map().keyframes().iter().map(|keyframe| keyframe.pose);
    assert!(poses.map(|pose| (pose.segment, pose.world_from_camera)).eq(copy));
    assert_eq!(merges, [(0, 1)]);
    assert!(mapper.take_events().is_empty());
}

/// Keyframes 0 to 8, half a metre apart.
fn short_walk() -> Mapper {
    let mut mapper = begun(MapSettings::default());
    (1..9).for_each(|frame| add(&mut mapper, [pair(frame, frame - 1, 0.5)]));
    mapper
}

#[test]
fn a_loop_needs_a_second_keyframe_that_agrees_now_or_a_moment_before() {
    let loops_after = |edges: [&[(FrameId, f64)]; 2]| {
        let mut mapper = short_walk();
        for (frame, edges) in (9..).zip(edges) {
            let loops = edges.iter().map(|&(target, metres)| pair(frame, target, metres));
            add(&mut mapper, Vec::from_iter(loops.chain([pair(frame, frame - 1, 0.2)])));
        }
        mapper.loop_closer().loops()
    };
    assert_eq!(loops_after([&[(0, 0.0)], &[(0, 0.2)]]), 0);
    assert_eq!(loops_after([&[], &[(0, 0.0), (1, 0.0)]]), 0);
    assert_eq!(loops_after([&[], &[(0, 0.0), (1, -0.5)]]), 1);
    assert_eq!(loops_after([&[(0, 0.0)], &[(1, -0.3)]]), 1);
}

#[test]
fn a_pruned_loop_is_not_counted_and_its_place_is_tried_again_later() {
    let mut mapper = short_walk();
    let with_look_alike =
        |frame| [pair(frame, frame - 1, 0.0), pair(frame, 0, 0.0), pair(frame, 1, -0.5)];
    add(&mut mapper, with_look_alike(9));
    assert_eq!(mapper.loop_closer().loops(), 1);
    solve_globally(&mut mapper);
    (10..13).for_each(|frame| add(&mut mapper, with_look_alike(frame)));
    assert_eq!((mapper.loop_closer().loops(), mapper.loop_closer().pruned_edges()), (0, 2));
    assert!(mapper.map().edges().all(|edge| edge.source == edge.target + 1));
    add(&mut mapper, with_look_alike(13));
    assert_eq!(mapper.loop_closer().loops(), 1);
}

#[test]
fn of_a_true_and_a_false_loop_in_one_solve_only_the_false_one_goes() {
    // The last false loop could be drift by itself, but not beside the true one.
    for (ends, off_m) in [([19, 1], 3.0), ([12, 3], 2.0), ([18, 1], 1.0)] {
        let mut graph = ring(on_ring(19));
        let [source, target] = ends;
        let wrong = Pose::translation(0.0, off_m, 0.0) * on_ring(target).inv_mul(&on_ring(source));
        let edge = Arc::new(edge(source, target, wrong, EdgeKind::Loop));
        graph.factors.insert(0, Factor { source, target, edge });
        let pruned = optimise_and_find_false_edges(&mut graph, &MapSettings::default());
        assert_eq!(Vec::from_iter(pruned.iter().map(|edge| [edge.source, edge.target])), [ends]);
        assert!(displacement_m(&graph.nodes[19].world_from_camera.inv_mul(&on_ring(19))) < 0.025);
    }
}

#[test]
fn only_a_loop_moves_more_than_the_nearest_keyframes() {
    let mut mapper = corridor(MapSettings::default(), 500, |_| 0.0);
    let mut moved_by = |others: &[Edge]| {
        let frame = others[0].source;
        add(&mut mapper, [&[pair(frame, frame - 1, 1.0)], others].concat());
        mapper.take_events();
        solve_locally(&mut mapper);
        (mapper.take_events().len(), x_m(&mapper, frame))
    };
    let (moved, x_m) = moved_by(&[pair(500, 498, 2.03)]);
    assert!((50..70).contains(&moved), "{moved}");
    assert!((500.01..500.03).contains(&x_m), "{x_m}");
    let (moved, x_m) = moved_by(&[pair(501, 0, 501.5), pair(501, 1, 500.5)]);
    assert!(moved == 501 && x_m > 501.45, "{moved} moved, the last to {x_m}");
}

#[test]
fn the_most_overlapped_keyframe_is_evicted_and_stays_in_the_graph() {
    let settings = MapSettings { max_keyframes: 298, ..MapSettings::default() };
    let mut mapper = corridor(settings, 301, |frame| match frame {
        // The first eviction leaves 51 with no overlap, and 290 is in use.
        51 | 290 => 0.5,
        120 => 0.4,
        _ => 0.0,
    });
    let evicted = mapper.take_events().into_iter().filter_map(|event| match event {
        MapEvent::KeyframeEvicted { keyframe } => Some(keyframe),
        _ => None,
    });
    assert_eq!(evicted.collect::<Vec<_>>(), [50, 119, 0]);
    let keyframes = mapper.map().keyframes();
    assert!((0..301).filter(|&key| keyframes[key].is_evicted).eq([0, 50, 119]));
    assert_eq!(mapper.map().edges().count(), 599);
    let last = mapper.map().pose(300).unwrap().world_from_camera;
    assert!(displacement_m(&last.inv_mul(&along(300.0))) < 1e-6);
}

/// A pair whose two views are the same.
fn same_view(source: FrameId, target: FrameId) -> Edge {
    let mut edge = pair(source, target, 0.0);
    edge.matches = (0..100).map(|keypoint| [keypoint; 2]).collect();
    (edge.inliers, edge.conflict) = (100, Some(0.0));
    edge
}

#[test]
fn a_view_that_repeats_in_its_own_segment_is_not_joined_to_the_only_copy_in_another() {
    let segment_after = |targets: &[FrameId]| {
        let mut mapper = begun(Settings::default().map);
        mapper.begin_segment(&new_frame(1));
        add(&mut mapper, [pair(2, 1, 1.5)]);
        add(&mut mapper, Vec::from_iter(targets.iter().map(|&target| same_view(3, target))));
        mapper.map().pose(3).unwrap().segment
    };
    assert_eq!([segment_after(&[2, 0]), segment_after(&[2, 1, 0])], [0, 1]);
}
