//! The caller's handle on a run's live volume.

use crate::dense::Volume;
use parking_lot::Mutex;
use std::fmt;
use std::sync::Arc;

/// Asks a run for its volume. There is no answer once the run has ended.
type Ask = Arc<dyn Fn() -> Option<Volume> + Send + Sync>;

#[derive(Default)]
struct Shared {
    ask: Option<Ask>,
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
#[derive(Clone, Default)]
pub struct LiveVolume(Arc<Mutex<Shared>>);

impl fmt::Debug for LiveVolume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveVolume").finish_non_exhaustive()
    }
}

impl LiveVolume {
    /// The volume with every frame that has been reported. It waits while what has changed is meshed.
    ///
    /// Before a run it is empty. After one it is that of the final poses, in the first segment.
    pub fn now(&self) -> Volume {
        let ask = self.0.lock().ask.clone();
        ask.and_then(|ask| ask()).unwrap_or_else(|| self.0.lock().latest.clone())
    }

    /// Begins a run.
    pub(super) fn attach(&self, ask: Ask) {
        *self.0.lock() = Shared { ask: Some(ask), latest: Volume::default() };
    }

    pub(super) fn keep(&self, volume: &Volume) {
        self.0.lock().latest = volume.clone();
    }
}
