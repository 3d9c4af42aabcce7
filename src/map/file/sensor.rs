//! The sensor model that a map's keyframes were corrected by, so that the same camera can go on from it.

use super::sections::{Payload, PayloadReader};
use super::{MapFault, Result, require};
use crate::geometry::{Calibration, PARAMETERS, SensorModel};

const MAX_CALIBRATION_BYTES: usize = 4096;

/// The payload of a `sens` section.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct SavedSensor {
    /// The calibration that the run was given, which tells the camera.
    pub stated: Calibration,
    pub model: SensorModel,
}

impl SavedSensor {
    pub(super) fn encode(&self) -> Payload {
        let stated = toml::to_string(&self.stated).expect("a calibration is plain data");
        Payload::default().with_bytes(stated.as_bytes()).with(self.model.0.iter().copied())
    }

    pub(super) fn decode(mut fields: PayloadReader<'_>) -> Result<Self> {
        let stated = decode_calibration(&mut fields)?;
        let model = SensorModel(fields.array::<f64, PARAMETERS>()?.into());
        require(model.0.iter().all(|value| value.abs() < 1.0), "its sensor model is impossible")?;
        fields.end().map(|()| Self { stated, model })
    }
}

pub(super) fn decode_calibration(fields: &mut PayloadReader<'_>) -> Result<Calibration> {
    let text = Some(fields.bytes()?).filter(|text| text.len() <= MAX_CALIBRATION_BYTES);
    let calibration = text.and_then(|text| toml::from_slice(text).ok());
    calibration.ok_or(MapFault::Damaged("a calibration is unreadable".into()))
}
