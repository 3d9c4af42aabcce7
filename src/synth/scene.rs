//! A world, a camera that moves through it, and the ground truth of both.

use super::flaws::Flaws;
use super::hardship::Hardship;
use super::imu::Imu;
use super::random::hash;
use super::raycast::RayCast;
use super::sensor::{self, Fault, SensorNoise};
use super::thing::{PosePath, Thing};
use super::world::World;
use crate::eval::Trajectory;
use crate::geometry::{Calibration, ImuSample, Intrinsics, Pinhole, Pose, Rigid, Size, Stamp};
use crate::image::{Image, RgbdImage, StereoPair};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A generated recording with exact ground truth. Frames are rendered on demand, in any order, and
/// are the same every time. Clones share their textures.
#[derive(Clone)]
#[must_use]
pub struct Scene {
    world: Arc<World>,
    camera: PosePath,
    faults: Arc<dyn Fn(usize) -> Option<Fault> + Send + Sync>,
    frames: usize,
    size: Size,
    seed: u32,
    noisy: bool,
    flaws: Flaws,
    hardships: Vec<(Hardship, Range<usize>)>,
    imu: Option<Imu>,
}

/// The true motion of a pixel's point to another frame. It is NaN if the pixel sees nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Flow {
    /// The point in the other camera minus the point in this one, so the camera's motion is
    /// included.
    pub motion_m: [f32; 3],
    /// The optical flow to the other frame. It is NaN if the point is then behind the camera.
    pub shift_px: [f32; 2],
    /// Whether the point is inside the other image and not occluded there.
    pub visible: bool,
}

impl Scene {
    /// How far the right camera of a pair lies along the left one's x axis, as in a RealSense D455.
    pub const BASELINE_M: f64 = 0.095;

    /// `frames` frames of `things` at 640x480, with noise, from a camera at `world_from_camera(i)`.
    pub fn new(
        things: Thing,
        frames: usize,
        world_from_camera: impl Fn(usize) -> Pose + Send + Sync + 'static,
    ) -> Self {
        Self {
            world: Arc::new(World::new(things)),
            camera: Arc::new(world_from_camera),
            faults: Arc::new(|_| None),
            frames,
            size: Size::new(640, 480),
            seed: 0,
            noisy: true,
            flaws: Flaws::default(),
            hardships: Vec::new(),
            imu: None,
        }
    }

    /// Sets the image size, which is at least 2x2. The horizontal field of view stays 63°.
    pub fn with_size(self, size: Size) -> Self {
        Self { size: Size::new(size.width.max(2), size.height.max(2)), ..self }
    }

    /// Sets the number of frames. The speed of everything stays the same.
    pub fn with_frames(self, frames: usize) -> Self {
        Self { frames, ..self }
    }

    /// Sets the seed of the sensor's noise.
    pub fn with_seed(self, seed: u32) -> Self {
        Self { seed, ..self }
    }

    /// Turns off noise, dropouts and changes of exposure.
    pub fn without_noise(self) -> Self {
        Self { noisy: false, ..self }
    }

    /// Gives the camera faults that its calibration does not state. The ground truth is that of the
    /// true colour camera.
    pub fn with_flaws(self, flaws: Flaws) -> Self {
        Self { flaws, ..self }
    }

    /// Adds a hardship during these frames. It does not touch a [stereo pair](Self::render_pair).
    pub fn with_hardship(mut self, hardship: Hardship, frames: Range<usize>) -> Self {
        self.hardships.push((hardship, frames));
        self
    }

    /// Fixes an IMU to the camera. Between frames, the camera follows the smooth path through them.
    pub fn with_imu(self, imu: Imu) -> Self {
        Self { imu: Some(imu), ..self }
    }

    /// The camera's IMU, if it has one.
    pub fn imu(&self) -> Option<Imu> {
        self.imu
    }

    /// A sample of the IMU, if there is one. Sample 0 is taken with frame 0.
    pub fn imu_sample(&self, index: usize) -> Option<ImuSample> {
        Some(self.imu?.sample(&*self.camera, index, self.noisy.then_some(self.seed)))
    }

    /// Replaces the camera's trajectory.
    pub fn with_camera(
        self,
        world_from_camera: impl Fn(usize) -> Pose + Send + Sync + 'static,
    ) -> Self {
        Self { camera: Arc::new(world_from_camera), ..self }
    }

    /// Applies `fault(i)` to frame `i`. The ground truth is unchanged.
    pub fn with_faults(
        self,
        fault: impl Fn(usize) -> Option<Fault> + Send + Sync + 'static,
    ) -> Self {
        Self { faults: Arc::new(fault), ..self }
    }

    /// Adds an object.
    pub fn with_thing(self, thing: Thing) -> Self {
        let things = Thing { parts: self.world.parts.clone() }.and(thing);
        Self { world: Arc::new(World::new(things)), ..self }
    }

    /// The number of frames.
    pub fn frames(&self) -> usize {
        self.frames
    }

    /// The size of each frame.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The stated calibration: a pinhole camera, with depth registered to colour.
    pub fn calibration(&self) -> Calibration {
        let [width, height] = [self.size.width, self.size.height].map(|count| count as f64);
        let focal = 525.0 * width / 640.0;
        let lens = Intrinsics::pinhole(focal, focal, (width - 1.0) / 2.0, (height - 1.0) / 2.0);
        Calibration::registered(lens, sensor::UNITS_PER_METRE.into())
    }

    /// When a frame is taken: at 30 Hz from zero, to the microsecond.
    pub fn stamp(&self, frame: usize) -> Stamp {
        let micros = (frame as i128 * 1_000_000 + 15) / 30;
        Stamp::from_nanos(i64::try_from(micros * 1000).unwrap_or(i64::MAX))
    }

    /// The camera's true pose.
    pub fn world_from_camera(&self, frame: usize) -> Pose {
        (self.camera)(frame)
    }

    /// Every frame's stamp and true pose.
    pub fn trajectory(&self) -> Trajectory {
        (0..self.frames).map(|frame| (self.stamp(frame), self.world_from_camera(frame))).collect()
    }

    /// Renders a frame through the sensor model.
    pub fn render(&self, frame: usize) -> RgbdImage {
        let noise = self.noisy.then(|| SensorNoise::new(self.seed, frame));
        let fault = (self.faults)(frame);
        let mut view = self.view(frame);
        let colour = sensor::capture_colour(&view, noise, fault);
        if let Some(world_from_depth) = self.flaws.depth_pose(&*self.camera, frame) {
            view = self.view_from(frame, &world_from_depth);
        }
        self.flaws.bend(&view.camera, noise.map(SensorNoise::smooth_key), &mut view.inverse_depths);
        let mut image = RgbdImage::unregistered(colour, sensor::capture_depth(&view, noise, fault));
        for (hardship, _) in self.hardships.iter().filter(|(_, frames)| frames.contains(&frame)) {
            hardship.inflict(&view.camera, frame, hash(self.seed, frame as u32), &mut image);
        }
        image
    }

    /// The colour of a frame, and what a second camera [to its right](Self::BASELINE_M) sees with
    /// noise and an exposure of its own. [`Fault::NoDepth`] covers that camera.
    pub fn render_pair(&self, frame: usize) -> [Image<[u8; 3]>; 2] {
        let fault = (self.faults)(frame);
        let noise = self.noisy.then(|| SensorNoise::new(self.seed, frame));
        let world_from_right =
            self.world_from_camera(frame) * Pose::translation(Self::BASELINE_M, 0.0, 0.0);
        let right_fault =
            fault.map(|fault| if fault == Fault::NoDepth { Fault::Covered } else { fault });
        [
            sensor::capture_colour(&self.view(frame), noise, fault),
            sensor::capture_colour(
                &self.view_from(frame, &world_from_right),
                noise.map(SensorNoise::for_right_camera),
                right_fault,
            ),
        ]
    }

    /// Renders a frame with a [stereo pair](Self::render_pair) instead of the sensor's depth.
    pub fn render_stereo(&self, frame: usize) -> RgbdImage {
        let [left, right] = self.render_pair(frame);
        let pair = StereoPair::new([left.to_grey(), right.to_grey()], Self::BASELINE_M);
        RgbdImage::stereo(left, pair)
    }

    /// The true depth of each pixel; 0 where it sees nothing.
    pub fn depth_m(&self, frame: usize) -> Image<f32> {
        let view = self.view(frame);
        self.image(|pixel| view.part_at(pixel).map_or(0.0, |_| 1.0 / view.inverse_depths[pixel]))
    }

    /// The pixels on things that moved in the world since the frame before (for frame 0, that move
    /// by the next). A figure that pauses is not marked.
    pub fn moving_mask(&self, frame: usize) -> Image<bool> {
        let other = frame.checked_sub(1).unwrap_or(1);
        let parts = self.world.parts.iter();
        self.mask(
            frame,
            parts.map(|p| p.world_from_part(frame) != p.world_from_part(other)).collect(),
        )
    }

    /// The pixels on things that have a path, whether or not they are moving now.
    pub fn movable_mask(&self, frame: usize) -> Image<bool> {
        self.mask(frame, self.world.parts.iter().map(|part| part.is_movable()).collect())
    }

    /// The true scene flow to frame `to`, on the pixels of frame `from`. Either may be the earlier.
    pub fn flow(&self, from: usize, to: usize) -> Image<Flow> {
        let (start, end) = (self.view(from), self.view(to));
        let end_from_start: Vec<Rigid> =
            (start.camera_from_parts.iter().zip(&end.camera_from_parts))
                .map(|(start, end)| (end * start.inverse()).into())
                .collect();
        self.image(|pixel| {
            let Some(part) = start.part_at(pixel) else {
                return Flow { motion_m: [f32::NAN; 3], shift_px: [f32::NAN; 2], visible: false };
            };
            let (x, y) = ((pixel % self.size.width) as f32, (pixel / self.size.width) as f32);
            let before = start.camera.unproject(x, y, 1.0 / start.inverse_depths[pixel]);
            let after = end_from_start[part].apply(before);
            let [u, v] = if after.z > 0.0 { end.camera.project(after) } else { [f32::NAN; 2] };
            let visible = end.camera.nearest_pixel(after, 0).is_some()
                && end.hit_between(u, v) * after.z < 1.001;
            Flow { motion_m: (after - before).into(), shift_px: [u - x, v - y], visible }
        })
    }

    fn view(&self, frame: usize) -> RayCast<'_> {
        self.view_from(frame, &self.world_from_camera(frame))
    }

    fn view_from(&self, frame: usize, world_from_camera: &Pose) -> RayCast<'_> {
        let stated = self.calibration().colour;
        let focal = stated.fx * (1.0 + self.flaws.focal_share);
        let lens = Pinhole::new(&Intrinsics { fx: focal, fy: focal, ..stated }, self.size);
        RayCast::new(&self.world, frame, world_from_camera, lens)
    }

    fn mask(&self, frame: usize, marked_parts: Vec<bool>) -> Image<bool> {
        let view = self.view(frame);
        self.image(|pixel| view.part_at(pixel).is_some_and(|part| marked_parts[part]))
    }

    fn image<P>(&self, pixel: impl Fn(usize) -> P) -> Image<P> {
        Image::from_fn(self.size, |x, y| pixel(y * self.size.width + x))
    }
}

impl fmt::Debug for Scene {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Scene");
        fields.field("frames", &self.frames).field("size", &self.size).finish_non_exhaustive()
    }
}
