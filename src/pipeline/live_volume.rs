//! The caller's handle on a run's live volume.

use crate::dense::Volume;
use crossbeam::channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;
use std::sync::Arc;

/// Where a volume is to be sent.
pub(super) type Request = Sender<Volume>;

#[derive(Debug, Default)]
struct Shared {
    requests: Option<Sender<Request>>,
    latest: Volume,
}

/// The dense map of a run, for any thread to look at. Put a clone in [`Options::dense`](super::Options).
///
/// ```
/// use bundleflow::{Backend, LiveVolume, Options, Settings, Size, Tracker};
///
/// let camera = bundleflow::synth::Scene::room().with_size(Size::new(320, 240));
/// let (dense, mut options) = (LiveVolume::default(), Options::default());
/// options.dense = Some(dense.clone());
/// let (calibration, settings) = (camera.calibration(), Settings::default());
/// let mut tracker = Tracker::start(calibration, camera.size(), &Backend::cpu(), &settings, options)?;
/// tracker.track(camera.stamp(0), camera.render(0))?;
///
/// let volume = dense.now();
/// assert!(volume.mesh().triangles.len() > 1000);
/// assert!(volume.distance([0.0; 3], 5.0).is_some_and(|to_surface| to_surface.metres > 0.3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct LiveVolume(Arc<Mutex<Shared>>);

impl LiveVolume {
    /// The volume with every frame that has been reported. It waits while what has changed is meshed.
    ///
    /// Before a run it is empty. After one it is that of the final poses, in the first segment.
    pub fn now(&self) -> Volume {
        let (requests, (reply, answer)) = (self.0.lock().requests.clone(), bounded(1));
        let asked = requests.and_then(|requests| requests.send(reply).ok());
        asked.and_then(|()| answer.recv().ok()).unwrap_or_else(|| self.0.lock().latest.clone())
    }

    /// Begins a run. A request is handed over only when it is taken, so none is left waiting at the end.
    pub(super) fn attach(&self) -> Receiver<Request> {
        let (requests, receiver) = bounded(0);
        *self.0.lock() = Shared { requests: Some(requests), latest: Volume::default() };
        receiver
    }

    pub(super) fn keep(&self, volume: &Volume) {
        self.0.lock().latest = volume.clone();
    }
}
