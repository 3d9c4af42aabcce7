//! Preparing a caller's images.

use crate::image::RgbdImage;
use crate::pipeline::PipelineError;
use crate::tracking::{Setup, StandaloneFrame};
use crate::vision::StereoDepth;
use crate::vision::backend::Methods;

/// The images may be of the wrong size, and may bring a stereo pair in place of depth.
pub(super) fn prepare_each<M: Methods, const N: usize>(
    setup: &Setup<M>,
    images: [&RgbdImage; N],
) -> Result<[StandaloneFrame<M>; N], PipelineError> {
    let size = setup.layout.grids.full.size();
    let backend = setup.device.backend();
    let mut stereo = StereoDepth::new(&backend, &setup.settings.stereo, &setup.calibration);
    let mut prepare = setup.prepare()?;
    let mut prepared = Vec::new();
    for image in images {
        image.check_sizes(size, &setup.calibration).map_err(PipelineError::PairSize)?;
        prepared.push(setup.prepare_standalone(&mut prepare, &stereo.complete(image.clone())?)?);
    }
    Ok(prepared.try_into().unwrap_or_else(|_| unreachable!("there is one for each image")))
}
