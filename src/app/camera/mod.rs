//! Running a camera and recording its streams, for `record`, `live` and the window's button.

mod notices;
mod recorder;
mod start;
mod target;

pub use recorder::{CameraRecorder, RecordedFile};
pub use start::start;
pub use target::RecordTarget;
