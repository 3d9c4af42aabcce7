//! Writing a snapshot of the map to its file.
//!
//! A keyframe's full images stay in memory until a checkpoint has them, and are from then on copied
//! from each file to the next.

use crate::map::KeyframeId;
use crate::map::file::{Head, MapWriter, SavedMap, Stored};
use crate::pipeline::PipelineError;
use crate::tracking::MapSnapshot;
use crate::vision::correction::Correction;
use crate::vision::device::Device;
use crate::vision::frame::Grids;
use crate::vision::host_keyframe::HostKeyframe;
use std::collections::BTreeMap;
use std::path::Path;

/// A keyframe's full images, encoded.
enum EncodedImages {
    InMemory(Vec<u8>),
    InFile(Stored),
}

pub(super) struct SnapshotWriter<D: Device> {
    grids: Grids,
    reader: D::Reader,
    images: BTreeMap<KeyframeId, EncodedImages>,
    /// Those of the keyframes that came from a file.
    corrections: BTreeMap<KeyframeId, Correction>,
}

impl<D: Device> SnapshotWriter<D> {
    /// The map begins with the keyframes of the `continued` maps, whose images stay in their files.
    pub fn new(grids: Grids, reader: D::Reader, continued: &[SavedMap]) -> Self {
        let (mut images, mut corrections) = (BTreeMap::new(), BTreeMap::new());
        let mut first = 0;
        for saved in continued {
            for (&key, stored) in saved.stored_photos() {
                images.insert(first + key, EncodedImages::InFile(stored.clone()));
                corrections.extend(saved.correction(key).map(|own| (first + key, own)));
            }
            first += saved.keyframes().len();
        }
        Self { grids, reader, images, corrections }
    }

    pub fn add_images(&mut self, key: KeyframeId, encoded: Vec<u8>) {
        self.images.insert(key, EncodedImages::InMemory(encoded));
    }

    /// Writes `snapshot`. Only a file that `is_checkpoint` is read from later: any other is the
    /// caller's, who may overwrite it.
    pub fn write(
        &mut self,
        snapshot: MapSnapshot<D>,
        path: &Path,
        is_checkpoint: bool,
    ) -> Result<(), PipelineError> {
        let MapSnapshot { graph, images: kept, sensor } = snapshot;
        self.images.retain(|key, _| kept.contains_key(key));
        let edges = graph.edges();
        let Grids { full: camera, dense: grid, .. } = self.grids;
        let head = Head { camera, grid, keyframes: graph.keyframes.len(), edges: edges.len() };
        let mut file = MapWriter::create(path, &head)?;
        sensor.iter().try_for_each(|sensor| file.sensor(sensor))?;
        let mut in_new_file = BTreeMap::new();
        for (key, keyframe) in graph.keyframes.iter().enumerate() {
            file.keyframe(keyframe)?;
            let Some(frame) = kept.get(&key) else { continue };
            let keypoints = graph.keypoints(key, &frame.frame.found);
            file.view(&HostKeyframe::of(frame.view(), &keypoints, &self.grids, &mut self.reader)?)?;
            let stored = match self.images.get(&key) {
                Some(EncodedImages::InMemory(payload)) => file.photo(payload)?,
                Some(EncodedImages::InFile(stored)) => file.copy_photo(stored)?,
                None => continue,
            };
            let saved = || self.corrections.get(&key).copied();
            if let Some(correction) = graph.correction(key).or_else(saved) {
                file.correction(&correction)?;
            }
            in_new_file.insert(key, EncodedImages::InFile(stored));
        }
        edges.into_iter().try_for_each(|edge| file.edge(&edge))?;
        file.finish()?;
        tracing::debug!(path = %path.display(), keyframes = head.keyframes, "saved the map");
        if is_checkpoint {
            self.images = in_new_file;
        }
        Ok(())
    }
}
