//! Fusing a scan's frames, and making pictures of them.

use super::error::ScanError;
use super::frames::Scan;
use crate::dense::{
    Blocks, Exposures, FrameSampler, Picture, PosedFrame, Sampler, Sight, Surface, TexturedMesh,
    Texturing, Volume, well_spread,
};
use crate::geometry::{Calibration, Pose, Size};
use crate::pipeline::{PipelineError, Setup};
use crate::util::parallel;
use crate::vision::StereoDepth;
use crate::vision::backend::{Methods, on_device};
use crate::vision::fusion::{BlockVoxels, Fuse, Placement, Sample, View};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// Samples are kept from the first pass to the second up to this size. Further frames are read again.
const KEPT_BYTES: usize = 600 << 20;
/// Tracking drops the outline of every surface. Fusion keeps more of it, since it weighs such depths down.
const SUPPORT_SHARE: f32 = 0.4;
/// No two frames that texture a mesh, or tell free space, are nearer than this.
const SPACING_M: f64 = 0.06;
/// The spacing is widened until at most this many texture it, which bounds the memory.
const MAX_PICTURES: usize = 400;
const LEAST_BLOCKS: usize = 4096;

/// A fused scan, with what was learnt of its frames.
#[derive(Debug)]
pub struct Reconstruction<'a> {
    /// The surface and the free space.
    pub volume: Volume,
    pub(super) scan: &'a Scan,
    /// The pose and the sharpness of each frame.
    pub(super) frames: Vec<(Pose, f32)>,
    gains: Vec<[f32; 3]>,
}

/// What the first pass keeps of a frame.
struct Surveyed {
    placement: Placement,
    samples: Option<Vec<Sample>>,
    sight: Sight,
}

impl Scan {
    /// The volume of [`Self::reconstruct`].
    pub fn fuse(&self, progress: impl FnMut(f64)) -> Result<Volume, ScanError> {
        Ok(self.reconstruct(progress)?.volume)
    }

    /// Fuses the frames, and tells `progress` the share that is done.
    pub fn reconstruct(
        &self,
        mut progress: impl FnMut(f64),
    ) -> Result<Reconstruction<'_>, ScanError> {
        self.reconstruct_with(&mut progress)
    }

    /// Not generic, so that callers do not compile the fusion again.
    fn reconstruct_with(
        &self,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Reconstruction<'_>, ScanError> {
        let mut done = 0.0;
        let advance = &mut |share: f64| {
            done += share / self.frames() as f64;
            progress(done);
        };
        on_device!(self.backend, device => self.fuse_on(device, advance))
    }

    /// All blocks are made before any frame is integrated, so that every frame can carve free space in them.
    fn fuse_on<M: Methods>(
        &self,
        device: &M,
        advance: &mut dyn FnMut(f64),
    ) -> Result<Reconstruction<'_>, ScanError> {
        let (settings, all) = (self.settings.fusion, Vec::from_iter(0..self.frames()));
        let model = settings.model(&self.settings.noise);
        let mut fuser = M::Fuser::new(device, &model)?;
        let (mut keys, mut exposures) = (FxHashSet::default(), Exposures::default());
        let (mut surveyed, mut frames, mut room) = (Vec::new(), Vec::new(), KEPT_BYTES);
        self.sample(device, &all, false, &mut |_, frame, sampler, reach_m| {
            let pose = &frame.world_from_camera;
            let placement = Placement::new(&sampler.sampler.sampling.grid, pose, reach_m);
            keys.extend(fuser.find_blocks(&View { samples: &sampler.samples, placement }, || ())?);
            if keys.len() * size_of::<BlockVoxels>() > settings.max_memory_mb * 1_000_000 {
                return Err(ScanError::TooLarge(settings.max_memory_mb));
            }
            let (sampling, samples) = sampler.read()?;
            exposures.add(sampling, samples, pose);
            let kept = room
                .checked_sub(size_of_val(samples))
                .map(|left| room = left)
                .map(|()| samples.to_vec());
            surveyed.push(Surveyed {
                placement,
                samples: kept,
                sight: Sight::new(sampling, samples, pose),
            });
            frames.push((*pose, Picture::sharpness(frame)));
            advance(0.6);
            Ok(())
        })?;
        drop(fuser);

        let gains = exposures.gains();
        let mut capacity = keys.len();
        let mut blocks = loop {
            match Blocks::new(device, &model, capacity) {
                // What does not fit on a GPU goes to the host.
                Err(_) if !M::WORKS_ON_HOST && capacity > LEAST_BLOCKS => capacity /= 2,
                made => break made?,
            }
        };
        blocks.add(Vec::from_iter(keys))?;
        let mut integrate = |index: usize, placement: Placement, samples: &M::Array<Sample>| {
            let view = View { samples, placement: Placement { gain: gains[index], ..placement } };
            blocks.integrate(
                &blocks.regions_in(&placement.frustum, 0.0),
                &[view],
                false,
                |_, _| (),
            )?;
            advance(0.4);
            Ok::<_, ScanError>(())
        };
        let mut again = Vec::new();
        for (index, own) in surveyed.iter_mut().enumerate() {
            match own.samples.take() {
                Some(samples) => integrate(index, own.placement, &device.upload(&samples)?)?,
                None => again.push(index),
            }
        }
        self.sample(device, &again, false, &mut |index, _, sampler, _| {
            integrate(index, surveyed[index].placement, &sampler.samples)
        })?;
        let sights = well_spread(&frames, SPACING_M)
            .into_iter()
            .map(|at| Arc::new(surveyed[at].sight.clone()));
        let volume = blocks.mesh()?.placed(self.segment, sights.collect(), self.down);
        Ok(Reconstruction { volume, scan: self, frames, gains })
    }

    /// Samples the frames at `indices`, and gives each to `visit` with the reach of its samples.
    fn sample<M: Methods>(
        &self,
        device: &M,
        indices: &[usize],
        every_pixel: bool,
        visit: &mut Visitor<'_, M>,
    ) -> Result<(), ScanError> {
        let mut cached: Option<((Calibration, Size), FrameSampler<M>, StereoDepth)> = None;
        for indices in indices.chunks(2 * rayon::current_num_threads()) {
            let frames = parallel::map(indices.iter(), 1, |&index| self.load(index));
            for (&index, frame) in indices.iter().zip(frames) {
                let frame = frame?;
                let camera = (frame.calibration, frame.image.size());
                let (_, sampler, stereo) = match &mut cached {
                    Some(cached) if cached.0 == camera => cached,
                    other => {
                        let stereo =
                            StereoDepth::new(&self.backend, &self.settings.stereo, &camera.0);
                        other.insert((camera, self.sampler(device, camera, every_pixel)?, stereo))
                    }
                };
                let image = stereo.complete(frame.image).map_err(PipelineError::from)?;
                let frame = PosedFrame {
                    image: image.with_confident_depth(self.settings.depth.min_confidence),
                    ..frame
                };
                let reach_m = sampler.run(&frame)?;
                visit(index, &frame, sampler, reach_m)?;
            }
        }
        Ok(())
    }

    fn sampler<M: Methods>(
        &self,
        device: &M,
        (calibration, size): (Calibration, Size),
        every_pixel: bool,
    ) -> Result<FrameSampler<M>, ScanError> {
        let mut setup = Setup::new(device, &self.settings, &calibration, size)?.without_keypoints();
        setup.settings.depth.min_support *= SUPPORT_SHARE;
        let fusion = &self.settings.fusion;
        let sampler =
            Sampler::new(&setup, fusion, fusion.model(&self.settings.noise), every_pixel)?;
        Ok(FrameSampler::new(&setup, sampler)?)
    }
}

type Visitor<'a, M> =
    dyn FnMut(usize, &PosedFrame, &mut FrameSampler<M>, f32) -> Result<(), ScanError> + 'a;

impl Reconstruction<'_> {
    /// Textures a mesh of the volume, which may have been decimated, from the scan's frames.
    pub fn textured(&self, mesh: Surface) -> Result<TexturedMesh, ScanError> {
        let spread = (0..).map(|step| well_spread(&self.frames, SPACING_M * 1.3f64.powi(step)));
        let chosen = spread.take(100).find(|own| own.len() <= MAX_PICTURES).unwrap_or_default();
        let mut texturing = Texturing::new(mesh);
        self.pictures(&chosen, &mut |_, picture| {
            texturing.look_at(&picture);
            Ok(())
        })?;
        let mut atlas = texturing.lay_out().ok_or(ScanError::Atlas)?;
        let needed = (0..).zip(&chosen).filter(|own| atlas.needs(own.0));
        let (numbers, indices): (Vec<usize>, Vec<usize>) = needed.unzip();
        self.pictures(&indices, &mut |rank, picture| {
            atlas.paint(numbers[rank], &picture);
            Ok(())
        })?;
        Ok(atlas.mesh)
    }

    /// Gives `visit` the picture of each frame at `indices`, with its rank among them.
    pub(super) fn pictures(
        &self,
        indices: &[usize],
        visit: &mut dyn FnMut(usize, Picture) -> Result<(), ScanError>,
    ) -> Result<(), ScanError> {
        let mut ranks = 0..;
        on_device!(self.scan.backend, device => {
            self.scan.sample(device, indices, true, &mut |index, frame, sampler, _| {
                let (sampling, samples) = sampler.read()?;
                visit(ranks.next().unwrap_or_default(), Picture::new(frame, sampling, samples, self.gains[index]))
            })
        })
    }
}
