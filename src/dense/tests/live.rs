//! The live volume, given poses directly.

use crate::dense::{LiveFrame, LiveFusion, MapChange, Moment, Volume};
use crate::geometry::{Pose, Size, Stamp};
use crate::map::MapPose;
use crate::pipeline::{Settings, StandaloneFrame};
use crate::synth::Scene;
use crate::vision::backend::Methods;
use crate::vision::correction::Correction;
use crate::vision::device::Cpu;
use crate::vision::frame::{Frame, Mask};
use crate::vision::fusion::SampleInput;
use crate::vision::prepare::Prepare;
use crate::vision::pyramid::Pyramid;
use crate::vision::testing::{Rig, SMALL};
use nalgebra::Vector3;

const FRAMES_PER_KEYFRAME: usize = 12;

/// A scene whose path repeats after its last frame.
struct Walk<M: Methods> {
    rig: Rig<M>,
    frames: Vec<StandaloneFrame<M>>,
}

impl<M: Methods> Walk<M> {
    fn new(device: &M, scene: Scene) -> Self {
        let rig = Rig::with(device, scene, &["sift.max_keypoints=64"]);
        let mut prepare = rig.setup.prepare().unwrap();
        let prepared = |index| {
            let image = rig.scene.render(index);
            let layout = &rig.setup.layout;
            let mut own = StandaloneFrame {
                pyramid: Pyramid::with_colour(device, &layout.levels).unwrap(),
                frame: Frame::zeroed(device, layout).unwrap(),
                mask: Mask::zeroed(device, layout).unwrap(),
            };
            prepare.run(&image, &mut own.pyramid, &mut own.frame).unwrap();
            own
        };
        Self { frames: (0..rig.scene.frames()).map(prepared).collect(), rig }
    }

    fn fusion(&self, changes: &[&str]) -> LiveFusion<M> {
        let mut settings = Settings::default();
        settings.set(changes).unwrap();
        LiveFusion::new(&self.rig.setup, &settings.fusion, &settings.dense).unwrap()
    }

    /// Every keyframe, with a `drift` that grows to this at the path's end.
    fn map(&self, drift_m: f64, segment: usize) -> MapChange {
        let keyframes = (0..self.frames.len()).step_by(FRAMES_PER_KEYFRAME).map(|frame| {
            let share = drift_m * frame as f64 / self.frames.len() as f64;
            let drift =
                Pose::new(Vector3::new(0.6, 0.8, 0.0) * share, Vector3::z() * (0.1 * share));
            MapPose { segment, world_from_camera: drift * self.rig.scene.world_from_camera(frame) }
        });
        MapChange {
            keyframes: keyframes.enumerate().collect(),
            segment: Some((segment, None)),
            ..MapChange::default()
        }
    }

    fn feed(&self, fusion: &mut LiveFusion<M>, frames: std::ops::Range<usize>) {
        for frame in frames {
            let index = frame % self.frames.len();
            let (own, keyframe) = (&self.frames[index], index / FRAMES_PER_KEYFRAME);
            let (texels, odds) = (&own.frame.dense, &own.mask.pixels);
            let input =
                SampleInput { pyramid: &own.pyramid, texels, odds, correction: Correction::none() };
            let key_from_camera = self.rig.truth(keyframe * FRAMES_PER_KEYFRAME, index);
            let stamp = Stamp::default().after(frame as f64 / 30.0);
            fusion
                .integrate(&LiveFrame {
                    input,
                    moment: Moment { frame, stamp, keyframe, key_from_camera, moving_share: 0.0 },
                })
                .unwrap();
            fusion.correct().unwrap();
        }
    }

    fn fused(&self, changes: &[&str], drift_m: f64, frames: usize) -> LiveFusion<M> {
        let mut fusion = self.fusion(changes);
        fusion.follow(&self.map(drift_m, 0)).unwrap();
        self.feed(&mut fusion, 0..frames);
        fusion
    }
}

/// The mean distance in cm from one's vertices to the other's surface, and the share that is over 3 cm.
fn apart(one: &Volume, other: &Volume) -> [f32; 2] {
    let vertices = one.cloud().vertices;
    let distances = vertices
        .iter()
        .step_by(23)
        .map(|own| other.distance(own.position_m, 0.5).map_or(0.5, |to| to.metres.abs()));
    let distances = Vec::from_iter(distances);
    let far = distances.iter().filter(|own| **own > 0.03).count();
    [100.0 * distances.iter().sum::<f32>(), far as f32].map(|sum| sum / distances.len() as f32)
}

#[test]
fn two_seconds_after_a_loop_of_20_cm_the_mesh_is_that_of_the_final_poses() {
    let (walk, settings) =
        (Walk::new(&Cpu, Scene::room().with_size(SMALL)), ["dense.voxel_m=0.01"]);
    let expected = walk.fused(&settings, 0.0, 360).volume().unwrap();
    let mut fusion = walk.fused(&settings, 0.2, 300);
    let before = apart(&fusion.volume().unwrap(), &expected);
    fusion.follow(&walk.map(0.0, 0)).unwrap();
    walk.feed(&mut fusion, 300..360);
    let volume = fusion.volume().unwrap();
    let (after, missing) = (apart(&volume, &expected), apart(&expected, &volume));
    println!("{before:?} before, {after:?} after, and {missing:?} the other way");
    assert!(before[1] > 0.3 && after[0] < 0.5 && after[1] < 0.001 && missing[1] < 0.02);
}

#[test]
fn a_walk_past_the_budget_loses_nothing() {
    let walk = Walk::new(&Cpu, Scene::long_loop().with_size(Size::new(160, 120)).with_frames(240));
    let [tight, ample] = ["dense.max_memory_mb=32", "dense.max_memory_mb=600"].map(|budget| {
        let mut fusion = walk.fused(&[budget], 0.2, 150);
        fusion.volume().unwrap();
        fusion.follow(&walk.map(0.0, 0)).unwrap();
        walk.feed(&mut fusion, 150..260);
        fusion.volume().unwrap()
    });
    println!("{:?} against {:?}", tight.block_counts(), ample.block_counts());
    assert!(tight.block_counts()[1] > tight.block_counts()[0] && ample.block_counts()[1] == 0);
    assert!(tight.mesh() == ample.mesh());
}

#[test]
fn another_segment_is_shown_alone_until_the_two_are_merged() {
    let walk = Walk::new(&Cpu, Scene::room().with_size(Size::new(160, 120)).with_frames(96));
    let mut fusion = walk.fused(&[], 0.0, 48);
    let first = fusion.volume().unwrap();
    let mut split = walk.map(1.0, 1);
    split.keyframes.retain(|&key, _| key >= 4);
    fusion.follow(&split).unwrap();
    assert_eq!(
        fusion.volume().unwrap().changes_since(&first).filter(|own| own.1.is_some()).count(),
        0
    );
    assert!(fusion.volume().unwrap().cloud().vertices.is_empty());
    walk.feed(&mut fusion, 48..96);
    fusion.follow(&walk.map(0.0, 0)).unwrap();
    while fusion.correct().unwrap() {}
    let (merged, expected) = (fusion.volume().unwrap(), walk.fused(&[], 0.0, 96).volume().unwrap());
    let errors = [apart(&merged, &expected), apart(&expected, &merged)];
    assert!(errors.iter().all(|own| own[0] < 0.5 && own[1] < 0.02), "{errors:?}");
}

fn assert_flat<M: Methods>(device: &M, size: Size, frames: usize) {
    let walk = Walk::new(device, Scene::room().with_size(size));
    let mut fusion = walk.fused(&[], 0.0, 600);
    let sizes = |fusion: &mut LiveFusion<M>| {
        let volume = fusion.volume().unwrap();
        [
            volume.block_counts()[0],
            volume.block_counts()[1],
            volume.sights.len(),
            device.bytes_in_use().unwrap_or(0),
        ]
    };
    let early = sizes(&mut fusion);
    walk.feed(&mut fusion, 600..frames);
    let late = sizes(&mut fusion);
    println!("blocks, blocks on the host, views and the device's bytes: {early:?}, then {late:?}");
    assert_eq!(early, late);
}

#[test]
fn memory_is_flat_in_one_room() {
    assert_flat(&Cpu, Size::new(128, 96), 1500);
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU to itself"]
fn gpu_alone_memory_is_flat_through_100_000_frames() {
    assert_flat(&crate::vision::testing::gpu(), Size::new(640, 480), 100_000);
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs a GPU"]
fn gpu_live_volume_equals_the_cpus_past_its_budget() {
    fn mesh<M: Methods>(device: &M) -> crate::dense::Surface {
        let walk =
            Walk::new(device, Scene::long_loop().with_size(Size::new(333, 251)).with_frames(180));
        let mut fusion = walk.fused(&["dense.max_memory_mb=32"], 0.2, 150);
        fusion.follow(&walk.map(0.0, 0)).unwrap();
        walk.feed(&mut fusion, 150..200);
        let volume = fusion.volume().unwrap();
        assert!(volume.block_counts()[1] > 0);
        volume.mesh()
    }
    assert!(mesh(&Cpu) == mesh(&crate::vision::testing::gpu()));
}
