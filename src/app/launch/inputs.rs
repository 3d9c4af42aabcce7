//! Opens the source of each kind of input, and tracks it.

use super::setup::{RunFlags, RunSetup};
use crate::app::camera::{self, CameraRecorder, RecordTarget, RecordedFile};
use crate::app::job::Input;
use crate::app::usage::BadUsage;
use bundleflow::source::camera::Opened;
use bundleflow::source::{self, CalibrationOverride, Generated};
use bundleflow::synth::{Imu, Scene};
use std::path::Path;

pub fn track(setup: &RunSetup) -> anyhow::Result<()> {
    match &setup.request.input {
        Input::Demo => track_demo(setup),
        Input::Recording(path) => track_recording(setup, path),
        Input::Camera => track_camera(setup),
    }
}

fn track_demo(setup: &RunSetup) -> anyhow::Result<()> {
    let settings = setup.settings()?;
    let scene = Scene::demo().with_imu(Imu::default());
    let CalibrationOverride { intrinsics, depth_units_per_metre, calibration, camera, .. } =
        setup.flags.tracking.settings_flags.calibration(&settings);
    if intrinsics.is_some()
        || camera.is_some()
        || depth_units_per_metre.is_some()
        || calibration.is_some_and(|given| given != scene.calibration())
    {
        anyhow::bail!(BadUsage(
            "the demo has a camera of its own; to try another calibration, write it with `synth` \
             and `replay` that"
                .into()
        ));
    }
    let new_source = if settings.capture.stereo { Generated::stereo } else { Generated::new };
    setup.track(&mut new_source(scene.clone()), Some(scene.trajectory()))
}

fn track_recording(setup: &RunSetup, recording: &Path) -> anyhow::Result<()> {
    let settings = setup.settings()?;
    let calibration = setup.flags.tracking.settings_flags.calibration(&settings);
    let topics = setup.flags.bag.topics().with_stereo(settings.capture.stereo);
    let mut source = source::open_topics(recording, &calibration, &topics)?;
    let reference = source::reference(recording).unwrap_or_else(|error| {
        let warning = format!("the run will not be scored: {error}");
        eprintln!("warning: {warning}");
        if let Some(observer) = &setup.observer {
            observer.note(&warning);
        }
        None
    });
    setup.track(source.as_mut(), reference)
}

fn track_camera(setup: &RunSetup) -> anyhow::Result<()> {
    let RunFlags { tracking, camera, record, .. } = setup.flags;
    let settings = setup.settings()?;
    let target = match record {
        Some(path) if setup.has_named_outputs() => {
            let target = camera.record_target(path, tracking.force)?;
            // This must fail before an earlier run is replaced.
            target.check_writable(tracking.out.as_deref())?;
            Some(target)
        }
        _ => None,
    };
    // The window has a record button.
    let may_record = target.is_some() || setup.observer.is_some();
    let calibration = tracking.settings_flags.calibration(&settings);
    let opened =
        camera.open(calibration, settings.capture.stereo, may_record || settings.imu.fuse)?;
    track_opened_camera(setup, opened, target.as_ref())
}

pub fn track_opened_camera(
    setup: &RunSetup,
    opened: Opened,
    target: Option<&RecordTarget>,
) -> anyhow::Result<()> {
    let recorder = CameraRecorder::new(&opened);
    let run = setup.prepare(opened.info(), None, Some(recorder.clone()))?;
    let mut live = camera::start(opened, &recorder, target, run.note_printer())?;
    let tracked = run.track(&mut live, |outcome| {
        let files = recorder.close();
        if let Some(camera) = &mut outcome.camera {
            camera.unrecorded =
                files.iter().map(|file| file.status.dropped as u64).reduce(|a, b| a + b);
        }
    });
    recorder.close().iter().map(RecordedFile::print_summary).fold(tracked, Result::and)
}
