//! A keyframe's images as the sensor gave them. Tracking does not need them, but a mesh does.

use super::sections::{Payload, PayloadReader};
use super::sensor::decode_calibration;
use super::{MapFault, Result, require};
use crate::geometry::{Calibration, CameraMotion, Pinhole, Rigid, SensorModel, Timing};
use crate::image::{self, Image, RgbdImage};
use crate::vision::correction::Correction;
use crate::vision::frame::Odds;
use nalgebra::Vector6;

/// A keyframe's images at full size.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Photo {
    /// The images. Colour has been compressed as JPEG, and depth is exact.
    pub image: RgbdImage,
    /// The calibration of the camera that took them, which may differ between keyframes.
    pub calibration: Calibration,
    /// What takes the images to the keyframe's ideal camera.
    pub(crate) correction: Correction,
    /// The final motion mask, which covers the undistorted and corrected image.
    pub(crate) odds: Image<Odds>,
}

/// What a `PHOT` section holds of the correction: both velocities, the readout time, and how much
/// later than colour the depth was taken.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ShutterMotion(pub [f32; 8]);

impl ShutterMotion {
    pub fn new(motion: &CameraMotion, timing: Timing) -> Self {
        let times_s = [timing.readout_s, timing.depth_delay_s + motion.stamped_delay_s];
        Self(std::array::from_fn(
            |at| if at < 6 { motion.velocity[at] } else { times_s[at - 6] } as f32,
        ))
    }

    fn correction(&self) -> Correction {
        let [velocity @ .., readout_s, depth_delay_s] = self.0.map(f64::from);
        let model = SensorModel::faultless().with_timing(Timing { readout_s, depth_delay_s });
        Correction::new(
            &model,
            &CameraMotion { velocity: Vector6::from(velocity), ..CameraMotion::default() },
        )
    }
}

/// The payload of a `corr` section.
pub(super) fn encode_correction(correction: &Correction) -> Payload {
    Payload::default()
        .with(correction.depth_from_camera.0.into_iter().flatten())
        .with(correction.velocity_m_per_s)
        .with(correction.angular_velocity_rad_per_s)
        .with([correction.readout_s, correction.colour_zoom, correction.depth_zoom])
        .with(correction.bias_per_m)
}

pub(super) fn decode_correction(mut fields: PayloadReader<'_>) -> Result<Correction> {
    let correction = Correction {
        depth_from_camera: Rigid([fields.array()?, fields.array()?, fields.array()?]),
        velocity_m_per_s: fields.array()?,
        angular_velocity_rad_per_s: fields.array()?,
        readout_s: fields.one()?,
        colour_zoom: fields.one()?,
        depth_zoom: fields.one()?,
        bias_per_m: fields.array()?,
    };
    let numbers: &[f32] = bytemuck::cast_slice(std::slice::from_ref(&correction));
    require(numbers.iter().all(|number| number.is_finite()), "a correction is not finite")?;
    fields.end().map(|()| correction)
}

/// The payload of a `PHOT` section.
pub(crate) fn encode_photo(
    image: &RgbdImage,
    calibration: &Calibration,
    shutter_motion: Option<ShutterMotion>,
) -> std::io::Result<Vec<u8>> {
    let colour = image::camera_jpeg(image.colour());
    // The `corr` section has these, and a reader of the first release would refuse them here.
    let calibration = &Calibration { timing: None, depth_bias_per_m: None, ..*calibration };
    let payload = Payload::default()
        .with(shutter_motion.unwrap_or_default().0)
        .with([image.depth_delay_s()])
        .with_bytes(toml::to_string(calibration).map_err(std::io::Error::other)?.as_bytes())
        .with_bytes(&colour.map_err(std::io::Error::other)?)
        .with_bytes(&image::fast_depth_png(image.depth()).map_err(std::io::Error::other)?);
    Ok(payload.0)
}

/// A payload whose images are yet to be decoded.
pub(super) struct EncodedPhoto<'a> {
    shutter_motion: ShutterMotion,
    depth_delay_s: f64,
    calibration: Calibration,
    colour: &'a [u8],
    depth: &'a [u8],
}

impl<'a> EncodedPhoto<'a> {
    pub fn new(mut fields: PayloadReader<'a>) -> Result<Self> {
        let motion = fields.array::<f32, 8>()?;
        let depth_delay_s = fields.one()?;
        require(motion.iter().all(|value| value.is_finite()), "a camera's speed is not finite")?;
        let shutter_motion = ShutterMotion(motion);
        let calibration = decode_calibration(&mut fields)?;
        let (colour, depth) = (fields.bytes()?, fields.bytes()?);
        fields.end().map(|()| Self { shutter_motion, depth_delay_s, calibration, colour, depth })
    }

    pub fn images(&self) -> Result<(RgbdImage, Calibration)> {
        let &Self { depth_delay_s, calibration, colour, depth, .. } = self;
        let colour = image::decode_colour(colour).map_err(damaged)?;
        let image = RgbdImage::unregistered(colour, image::decode_depth(depth).map_err(damaged)?);
        calibration.validate(image.size()).map_err(damaged)?;
        image.check_sizes(image.size(), &calibration).map_err(damaged)?;
        Ok((image.with_depth_delay_s(depth_delay_s), calibration))
    }

    pub fn decode(self, odds: &Image<Odds>, grid: &Pinhole) -> Result<Photo> {
        let (image, calibration) = self.images()?;
        // The mask is on the grid of the last run's camera, so it is resampled for this camera.
        let own = Pinhole::new(&calibration.colour, image.size());
        let size = odds.size();
        let odds = Image::from_fn(size, |x, y| {
            let x = (x * image.size().width) as f32 / size.width as f32;
            let y = (y * image.size().height) as f32 / size.height as f32;
            let [x, y] = grid.project(own.unproject(x, y, 1.0)).map(|at| (at + 0.5) as usize);
            odds[[x.min(size.width - 1), y.min(size.height - 1)]]
        });
        Ok(Photo { image, calibration, correction: self.shutter_motion.correction(), odds })
    }
}

fn damaged(cause: impl std::fmt::Display) -> MapFault {
    MapFault::Damaged(format!("a keyframe's image: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A map holds this text, so renaming a field would break every map.
    #[test]
    fn every_calibration_of_version_1_is_read() {
        let models =
            "brown_conrady modified_brown_conrady inverse_brown_conrady kannala_brandt4 f_theta";
        for model in models.split(' ') {
            let lens = format!(
                "fx = 1.0\nfy = 2.0\ncx = 3.0\ncy = 4.0\ndistortion = [0.1, 0, 0, 0, 0]\nmodel = '{model}'"
            );
            let text = format!(
                "depth_units_per_metre = 1000.0\n[colour]\n{lens}\n[depth]\ntranslation_m = [1.0, 0, 0]\n\
                 rotation_rad = [0, 0, 0.5]\nsize = {{ width = 5, height = 6 }}\n[depth.intrinsics]\n{lens}"
            );
            let calibration: Calibration = toml::from_str(&text).unwrap();
            assert_eq!(calibration.depth.unwrap().intrinsics, calibration.colour);
        }
    }
}
