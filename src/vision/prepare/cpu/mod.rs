//! Preparing a frame on the CPU.

mod depth;
mod lens;
mod texels;

use super::{Prepare, Sensor};
use crate::image::RgbdImage;
use crate::util::parallel;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::{Exposure, Frame, Layout, Texel};
use crate::vision::pyramid::{self, Level, Pyramid};
use crate::vision::sift::{SiftSettings, cpu::CpuSift};
use crate::vision::simd::on_simd;
use depth::CpuDepth;
use lens::{BAND_ROWS, Undistorter};

pub(crate) struct CpuPrepare {
    layout: Layout,
    depth: CpuDepth,
    sift: CpuSift,
    lens: Option<Undistorter>,
}

impl Prepare<Cpu> for CpuPrepare {
    fn new(_: &Cpu, layout: &Layout, sensor: &Sensor, sift: &SiftSettings) -> Result<Self> {
        Ok(Self {
            layout: layout.clone(),
            depth: CpuDepth::new(sensor, layout.grids.full),
            sift: CpuSift::new(layout, sift),
            lens: sensor.lens.as_ref().map(|lens| Undistorter::new(lens, layout.grids.full.size())),
        })
    }

    fn run(
        &mut self,
        image: &RgbdImage,
        pyramid: &mut Pyramid<Cpu>,
        frame: &mut Frame<Cpu>,
    ) -> Result<()> {
        let Self { layout, depth, sift, lens } = self;
        let size = layout.grids.full.size();
        pyramid.colour.iter_mut().for_each(|kept| kept.copy_from_slice(image.colour().pixels()));
        let finest = layout.levels[0].range();
        let intensity = &mut pyramid.intensity[finest.clone()];
        let depth_m = &mut pyramid.depth_m[finest];
        let band = BAND_ROWS * size.width;
        let grey = |out: &mut [f32]| {
            let bands = image.colour().pixels().chunks(band).zip(out.chunks_mut(band));
            parallel::for_each(bands, 1, |(colour, out)| to_grey(colour, out));
        };
        parallel::join(
            || match lens {
                Some(lens) => {
                    grey(&mut lens.distorted[..size.area()]);
                    lens.run(intensity);
                }
                None => grey(intensity),
            },
            || depth.run(image.depth().pixels(), depth_m),
        );
        pyramid::cpu::fill(&layout.levels, pyramid);
        let Frame { dense, thumbnail, exposure, keypoints, descriptors, found, .. } = frame;
        let levels = &layout.levels[layout.dense_level..];
        ((), *exposure) = parallel::join(
            || sift.run(pyramid, keypoints, descriptors, found),
            || fill_texels(levels, pyramid, [dense, thumbnail]),
        );
        Ok(())
    }

    fn sift(&mut self, pyramid: &Pyramid<Cpu>, frame: &mut Frame<Cpu>) -> Result<()> {
        self.sift.run(pyramid, &mut frame.keypoints, &mut frame.descriptors, &mut frame.found);
        Ok(())
    }
}

/// Fills the dense grid and the thumbnail from the first two of `levels`.
pub(crate) fn fill_texels(
    levels: &[Level],
    pyramid: &Pyramid<Cpu>,
    [dense, thumbnail]: [&mut [Texel]; 2],
) -> Exposure {
    for (level, out) in levels.iter().zip([dense, &mut *thumbnail]) {
        let images = [&pyramid.intensity[level.offset..], &pyramid.depth_m[level.offset..]];
        for (y, row) in out.chunks_mut(level.camera.size().width).enumerate() {
            texels::fill_row(images, &level.camera, y, row);
        }
    }
    Exposure {
        pixels_with_depth: thumbnail.iter().map(|t| u32::from(t.depth_m > 0.0)).sum(),
        intensity: thumbnail.iter().map(|t| t.intensity as u32).sum(),
    }
}

fn to_grey(colour: &[[u8; 3]], grey: &mut [f32]) {
    on_simd!(_simd => for (grey, &[r, g, b]) in grey.iter_mut().zip(colour) {
        *grey = 0.299 * f32::from(r) + 0.587 * f32::from(g) + 0.114 * f32::from(b);
    })
}
