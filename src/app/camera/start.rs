//! Connects a camera's events to the recorder and to the terminal.

use super::notices::Notices;
use super::recorder::CameraRecorder;
use super::target::RecordTarget;
use anyhow::Context;
use bundleflow::source::camera::{Event, Live, Opened};

/// Starts the camera, recording at once if there is a `target`. Its warnings go to `print`.
pub fn start(
    opened: Opened,
    recorder: &CameraRecorder,
    target: Option<&RecordTarget>,
    print: impl FnMut(String) + Send + 'static,
) -> anyhow::Result<Live> {
    if let Some(target) = target {
        recorder.start(target.path, target.force)?;
    }
    let recorder = recorder.clone();
    let notices = Notices::start(print).context("cannot start a thread")?;
    let live = opened.start(move |event| match event {
        Event::Raw(raw) => {
            if let Some(warning) = recorder.offer(raw) {
                notices.post(format!("warning: {warning}"));
            }
        }
        Event::Warning(warning) => notices.post(format!("warning: {warning}")),
        Event::Reconnected(after) => {
            notices.post(format!("the camera is back after {:.1} s", after.as_secs_f64()));
        }
        _ => {}
    })?;
    Ok(live)
}
