//! Deskewing for a rolling shutter and for late depth. `--nocapture` shows the figures.

use crate::common::tracked::{Tracked, small};
use bundleflow::geometry::Pose;
use bundleflow::image::{Image, RgbdImage};
use bundleflow::source::{Generated, PendingFrame, Source, SourceInfo};
use bundleflow::synth::Scene;

const FRAMES: usize = 90;
/// The rows are rendered in this many bands, each at its own time.
const BANDS: usize = 8;

/// The pose of a hand-held camera that starts at rest, and is waved at up to 90 degrees a second.
fn waved(time_s: f64) -> Pose {
    let wave =
        |size: f64, rad_per_s: f64| size * (rad_per_s * time_s).sin() * time_s.tanh().powi(2);
    let [across, down] = [wave(0.1, 2.0), wave(0.04, 3.1)];
    Pose::new([across, down, 0.0].into(), [wave(0.15, 5.9), wave(0.3, 4.3), wave(0.1, 3.3)].into())
}

#[derive(Clone)]
struct RollingShutterCamera {
    scene: Scene,
    readout_s: f64,
    depth_delay_s: f64,
    /// Whether the depth images' stamps include the delay.
    is_stamped: bool,
}

impl RollingShutterCamera {
    fn new(readout_s: f64, depth_delay_s: f64, is_stamped: bool) -> Self {
        let room = small(Scene::room()).with_frames(FRAMES);
        let start = room.world_from_camera(0);
        let scene = room.with_camera(move |frame| start * waved(frame as f64 / 30.0));
        Self { scene, readout_s, depth_delay_s, is_stamped }
    }

    fn render(&self, frame: usize) -> RgbdImage {
        let size = self.scene.size();
        let start = self.scene.world_from_camera(0);
        let count = if self.readout_s == 0.0 { 1 } else { BANDS };
        let [colour, depth] = [0.0, self.depth_delay_s].map(|delay_s| {
            let band = |band: usize| {
                let row_s = self.readout_s * ((band as f64 + 0.5) / count as f64 - 0.5);
                let pose = start * waved(frame as f64 / 30.0 + row_s + delay_s);
                self.scene.clone().with_camera(move |_| pose).render(frame)
            };
            (0..count).map(band).collect::<Vec<_>>()
        });
        let band = |y: usize| y * count / size.height;
        RgbdImage::unregistered(
            Image::from_fn(size, |x, y| colour[band(y)].colour()[[x, y]]),
            Image::from_fn(size, |x, y| depth[band(y)].depth()[[x, y]]),
        )
        .with_depth_delay_s(if self.is_stamped { self.depth_delay_s } else { 0.0 })
    }

    /// Returns the estimated readout time and depth delay in ms, and the ATE in cm.
    fn track(&self, changes: &[&str]) -> [f64; 3] {
        let scene = self.scene.clone();
        let mut frames = RollingShutterSource(Generated::new(scene.clone()), self.clone());
        let run = Tracked::with_settings(&mut frames, scene, changes);
        let timing = run.outcome.timing;
        let ate_cm = run.ate_cm(run.trajectory());
        println!("{timing:.4?}, ATE {ate_cm:.2} cm");
        assert_eq!(run.trajectory().poses().len(), FRAMES);
        [1e3 * timing.readout_s, 1e3 * timing.depth_delay_s, ate_cm]
    }
}

struct RollingShutterSource(Generated, RollingShutterCamera);

impl Source for RollingShutterSource {
    fn info(&self) -> &SourceInfo {
        self.0.info()
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let PendingFrame { position, stamp, .. } = self.0.next_frame()?;
        let camera = self.1.clone();
        Some(PendingFrame::stored(position, stamp, move || Ok(camera.render(position))))
    }
}

#[test]
fn a_rolling_shutter_and_late_depth_are_estimated_and_deskewed() {
    let camera = RollingShutterCamera::new(0.03, 0.015, false);
    let [readout_ms, delay_ms, ate_cm] = camera.track(&[]);
    assert!((readout_ms - 30.0).abs() < 5.0 && (delay_ms - 15.0).abs() < 3.0);
    assert!(ate_cm < 0.6 * camera.track(&["shutter.correct=false"])[2]);
}

#[test]
fn a_global_shutter_is_recognised_and_stamps_explain_late_depth() {
    let camera = RollingShutterCamera::new(0.0, 0.015, true);
    let [readout_ms, delay_ms, ate_cm] = camera.track(&[]);
    assert!(readout_ms.abs() < 1.5 && delay_ms.abs() < 1.5 && ate_cm < 0.2);
    let [_, unstamped_ms, _] = RollingShutterCamera { is_stamped: false, ..camera }.track(&[]);
    assert!((unstamped_ms - 15.0).abs() < 3.0);
}
