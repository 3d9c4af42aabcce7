//! The map with its keyframes' images, on its way from a file and to one.

use super::setup::Setup;
use crate::estimator::GraphSnapshot;
use crate::map::file::{MapError, SavedMap, SavedSensor};
use crate::map::{FrameLabel, KeyframeId, Labels, Map, MaskedFrame, View};
use crate::vision::VisionError;
use crate::vision::backend::Methods;
use crate::vision::correction::Observation;
use crate::vision::device::Device;
use crate::vision::pool::Pooled;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The map that a run begins with.
pub(crate) struct InitialMap<D: Device> {
    pub(super) map: Map,
    pub(super) labels: Labels,
    /// What the first map found of its camera.
    pub(super) sensor: Option<SavedSensor>,
    pub(super) keyframes: BTreeMap<KeyframeId, MaskedFrame<D>>,
}

impl<M: Methods> InitialMap<M> {
    pub fn empty() -> Self {
        Self {
            map: Map::default(),
            labels: Labels::default(),
            sensor: None,
            keyframes: BTreeMap::new(),
        }
    }

    /// Projects the keyframes of `saved` into the run's camera, and puts them on the device.
    pub fn load<E: From<MapError> + From<VisionError>>(
        setup: &Setup<M>,
        saved: &[SavedMap],
        is_frozen: bool,
    ) -> Result<Self, E> {
        let grids = &setup.layout.grids;
        for saved in saved {
            saved.check(&setup.settings.map, &setup.calibration, grids.full.size())?;
        }
        let sensor = saved.first().and_then(SavedMap::sensor);
        let mut loaded = Self { map: Map::load(saved, is_frozen), sensor, ..Self::empty() };
        let all =
            saved.iter().flat_map(|saved| (0..saved.keyframes().len()).map(move |at| (saved, at)));
        for (key, (saved, index)) in all.enumerate() {
            let keyframe = &saved.keyframes()[index];
            let label =
                FrameLabel { id: key, position: key, stamp: keyframe.stamp, is_loaded: true };
            loaded.labels.push(label);
            let Some(on_host) = saved.view(index)? else { continue };
            let on_host = on_host.resampled([saved.head().camera, saved.head().grid], grids);
            let (frame, mask) = on_host.upload(&setup.device, &setup.layout)?;
            let observations = Arc::new(frame.found.iter().map(Observation::from).collect());
            loaded.map.set_view(key, Arc::new(View { observations, capture: None }));
            let frame = Arc::new(Pooled::unpooled(frame));
            let mask = Arc::new(Pooled::unpooled(mask));
            loaded.keyframes.insert(key, MaskedFrame { label, frame, mask });
        }
        Ok(loaded)
    }
}

/// The map at one moment. It shares the keyframes' buffers, so it is quick to take.
pub(crate) struct MapSnapshot<D: Device> {
    pub graph: GraphSnapshot,
    pub sensor: Option<SavedSensor>,
    /// The keyframes that have not been evicted.
    pub images: BTreeMap<KeyframeId, MaskedFrame<D>>,
}
