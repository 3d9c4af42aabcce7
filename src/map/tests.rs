use super::edge::{Kind, displacement_m, stiffness};
use super::graph::{Graph, Link, Node, jacobians};
use super::solver::solve_global;
use super::{Adopt, Edge, FrameId, Map, MapSettings, Observation};
use crate::geometry::{Intrinsics, NoiseSettings, Pinhole, Pose, Size, exp, log};
use crate::vision::align::{AlignSettings, Model};
use crate::vision::frame::Layout;
use nalgebra::Vector6;
use std::f64::consts::TAU;
use std::sync::Arc;

fn model() -> Model {
    let camera =
        Pinhole::new(&Intrinsics::pinhole(500.0, 500.0, 320.0, 240.0), Size::new(640, 480));
    Model {
        grids: Layout::new(camera, 16).grids,
        settings: AlignSettings::default(),
        noise: NoiseSettings::default(),
    }
}

/// Twenty poses round a circle of 2 m.
fn on_ring(index: usize) -> Pose {
    let turned = |index: usize| {
        Pose::rotation([0.0, TAU * index as f64 / 20.0, 0.0].into())
            * Pose::translation(2.0, 0.0, 0.0)
    };
    turned(0).inv_mul(&turned(index))
}

fn edge(source: FrameId, target: FrameId, target_from_source: Pose, kind: Kind) -> Edge {
    let mut edge = Edge::chain([source, target], target_from_source, stiffness(0.005));
    (edge.kind, edge.may_be_loop) = (kind, true);
    edge
}

/// The ring as steps that each err by 2 cm, and the loop that says where 19 is from 0.
fn ring(closing: Pose) -> Graph {
    let step = on_ring(1) * Pose::translation(0.0, 0.02, 0.0);
    let poses = std::iter::successors(Some(Pose::identity()), |pose| Some(pose * step)).take(20);
    let link = |edge: Edge| Link { source: edge.source, target: edge.target, edge: Arc::new(edge) };
    let steps = (1..20).map(|index| edge(index, index - 1, step, Kind::Pair));
    Graph {
        nodes: poses
            .enumerate()
            .map(|(index, world_from_camera)| Node { world_from_camera, fixed: index == 0 })
            .collect(),
        links: steps.chain([edge(19, 0, closing, Kind::Loop)]).map(link).collect(),
    }
}

#[test]
fn the_graph_jacobians_match_finite_differences() {
    let ends = [on_ring(3) * Pose::rotation([0.3, 0.0, -0.5].into()), on_ring(7)];
    let pose = ends[1].inv_mul(&ends[0]);
    for (end, jacobian) in jacobians(&pose).iter().enumerate() {
        for axis in 0..6 {
            let mut moved = ends;
            moved[end] *= exp(&Vector6::ith(axis, 1e-7));
            let numeric = log(&(moved[1].inv_mul(&moved[0]) * pose.inverse())) / 1e-7;
            assert!((numeric - jacobian.column(axis)).amax() < 1e-5, "end {end}, axis {axis}");
        }
    }
}

#[test]
fn a_true_loop_takes_out_the_drift() {
    let start = ring(on_ring(19));
    let error_m =
        |graph: &Graph| displacement_m(&graph.nodes[19].world_from_camera.inv_mul(&on_ring(19)));
    let solution = solve_global(start.clone(), &model(), &MapSettings::default());
    assert!(
        error_m(&start) > 0.35 && error_m(&solution.graph) < 0.025,
        "{}",
        error_m(&solution.graph)
    );
    assert!(solution.pruned.is_empty());
}

#[test]
fn a_false_loop_is_pruned_and_bends_nothing() {
    let start = ring(Pose::translation(0.0, 3.0, 0.0) * on_ring(19));
    let solution = solve_global(start.clone(), &model(), &MapSettings::default());
    assert_eq!(solution.pruned.iter().map(|edge| edge.kind).collect::<Vec<_>>(), [Kind::Loop]);
    for (before, after) in start.nodes.iter().zip(&solution.graph.nodes) {
        assert!(displacement_m(&before.world_from_camera.inv_mul(&after.world_from_camera)) < 1e-6);
    }
}

/// Inserts a frame, which becomes a keyframe since no pixel overlaps.
fn insert(map: &mut Map, frame: FrameId, edges: Vec<Edge>) {
    map.insert(Observation { frame, continues: Some(frame - 1), edges }).unwrap();
}

#[test]
fn a_keyframe_whose_pairs_are_false_is_set_apart_and_taken_back_later() {
    let mut map = Map::new(&MapSettings::default(), &model()).unwrap();
    map.begin_segment(0);
    insert(&mut map, 1, vec![edge(1, 0, along(0.1), Kind::Pair)]);
    insert(
        &mut map,
        2,
        vec![edge(2, 1, along(0.1), Kind::Pair), edge(2, 0, along(0.2), Kind::Pair)],
    );
    insert(&mut map, 3, vec![edge(3, 2, along(0.1), Kind::Pair)]);
    map.prune(&map.keyframes[3].edges.clone());
    let segments =
        |map: &Map| (0..4).map(|frame| map.place(frame).unwrap().segment).collect::<Vec<_>>();
    assert_eq!((segments(&map), map.pruned()), (vec![0, 0, 0, 1], 1));

    insert(
        &mut map,
        4,
        vec![edge(4, 3, along(0.1), Kind::Pair), edge(4, 0, along(1.0), Kind::Pair)],
    );
    map.finish().unwrap();
    assert_eq!(segments(&map), [0; 4]);
    assert!(displacement_m(&map.place(3).unwrap().world_from_camera.inv_mul(&along(0.9))) < 1e-6);
}

#[test]
fn a_pruned_loop_is_not_counted_and_is_not_tried_again() {
    let mut map = Map::new(&MapSettings::default(), &model()).unwrap();
    map.begin_segment(0);
    (1..9).for_each(|frame| {
        insert(&mut map, frame, vec![edge(frame, frame - 1, along(0.5), Kind::Pair)])
    });
    let with_look_alike = |frame| {
        vec![edge(frame, frame - 1, along(0.0), Kind::Pair), edge(frame, 0, along(0.0), Kind::Pair)]
    };
    insert(&mut map, 9, with_look_alike(9));
    assert_eq!(map.loops(), 1);
    map.finish().unwrap();
    insert(&mut map, 10, with_look_alike(10));
    assert_eq!((map.loops(), map.pruned()), (0, 1));
    assert!(map.edges().all(|edge| edge.source == edge.target + 1));
}

#[test]
fn a_solve_is_adopted_at_its_frame_and_carries_later_keyframes_along() {
    let settings = MapSettings::default();
    let mut map = Map::new(&settings, &model()).unwrap();
    map.begin_segment(0);
    insert(&mut map, 1, vec![edge(1, 0, along(0.1), Kind::Pair)]);
    insert(
        &mut map,
        2,
        vec![edge(2, 1, along(0.1), Kind::Pair), edge(2, 0, along(0.23), Kind::Pair)],
    );
    map.advance(2, Adopt::DueAt(2)).unwrap();
    insert(&mut map, 3, vec![edge(3, 2, along(0.1), Kind::Pair)]);
    let x_m = |map: &Map, frame| map.place(frame).unwrap().world_from_camera.translation.x;
    let due = 2 + settings.solve_delay_frames;
    std::thread::sleep(std::time::Duration::from_millis(50));
    map.advance(due - 1, Adopt::DueAt(due - 1)).unwrap();
    assert!((x_m(&map, 1) - 0.1).abs() < 1e-9);
    map.advance(due, Adopt::DueAt(due)).unwrap();
    assert!((x_m(&map, 1) - 0.11).abs() < 1e-4 && (x_m(&map, 3) - 0.32).abs() < 1e-4);
}

fn along(metres: f64) -> Pose {
    Pose::translation(metres, 0.0, 0.0)
}

/// Keyframes 1 m apart, each with edges to the two before it, solved as a replay would.
fn corridor(settings: &MapSettings, keyframes: usize, overlap: fn(FrameId) -> f64) -> Map {
    let mut map = Map::new(settings, &model()).unwrap();
    map.begin_segment(0);
    for frame in 1..keyframes {
        let mut edges = vec![edge(frame, frame - 1, along(1.0), Kind::Pair)];
        edges[0].overlap = overlap(frame);
        edges.extend((frame > 1).then(|| edge(frame, frame - 2, along(2.0), Kind::Pair)));
        insert(&mut map, frame, edges);
        map.advance(frame, Adopt::DueAt(frame)).unwrap();
    }
    map
}

#[test]
fn only_a_loop_moves_more_than_the_nearest_keyframes() {
    let settings = MapSettings::default();
    let mut map = corridor(&settings, 500, |_| 0.0);
    let mut moved_by = |frame: FrameId, other: Edge| {
        map.finish().unwrap();
        map.take_changes();
        insert(&mut map, frame, vec![edge(frame, frame - 1, along(1.0), Kind::Pair), other]);
        map.advance(frame, Adopt::All).unwrap();
        map.advance(frame, Adopt::All).unwrap();
        let x_m = map.place(frame).unwrap().world_from_camera.translation.x;
        (map.take_changes().len(), x_m)
    };
    let (moved, x_m) = moved_by(500, edge(500, 498, along(2.03), Kind::Pair));
    assert!(moved.abs_diff(settings.solved_keyframes) <= 3, "{moved}");
    assert!((500.01..500.03).contains(&x_m), "{x_m}");
    let (moved, x_m) = moved_by(501, edge(501, 0, along(501.5), Kind::Pair));
    assert!(moved == 501 && x_m > 501.45, "{moved} moved, the last to {x_m}");
}

#[test]
fn the_most_overlapped_keyframe_is_evicted_and_stays_in_the_graph() {
    let settings = MapSettings { max_keyframes: 298, ..MapSettings::default() };
    let mut map = corridor(&settings, 301, |frame| match frame {
        // The first eviction leaves 51 with no overlap, and 290 is in use.
        51 | 290 => 0.5,
        120 => 0.4,
        _ => 0.0,
    });
    let evicted = (0..301).filter(|&key| !map.keyframes[key].is_kept);
    assert_eq!(evicted.collect::<Vec<_>>(), [0, 50, 119]);
    map.finish().unwrap();
    assert_eq!(map.edges().count(), 599);
    assert!(
        displacement_m(&map.place(300).unwrap().world_from_camera.inv_mul(&along(300.0))) < 1e-6
    );
}
