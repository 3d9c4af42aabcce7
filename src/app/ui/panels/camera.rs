//! The camera's bar: its link, its true rates, and the record button.

use crate::app::camera::{CameraRecorder, RecordedFile};
use crate::app::job::RunObserver;
use crate::app::ui::model::run::{RunState, RunStatus};
use crate::app::ui::widgets::style;
use bundleflow::output::RecorderStatus;
use bundleflow::source::camera::CameraReport;
use eframe::egui::{RichText, Ui};
use indicatif::HumanBytes;
use std::path::Path;
use std::sync::Arc;

/// After this long without a frame, the bar says that the camera has stalled.
const STALL_S: f32 = 1.0;

pub fn ui(
    ui: &mut Ui,
    recorder: &CameraRecorder,
    folder: &Path,
    status: &RunStatus,
    run: &Arc<RunState>,
) {
    ui.horizontal_wrapped(|ui| {
        if !status.is_over {
            record_button(ui, recorder, folder, run);
            let idle_s = status.last_frame.map_or(0.0, |last| last.elapsed().as_secs_f32());
            if idle_s >= STALL_S {
                ui.colored_label(
                    style::BAD,
                    format!("No frame for {idle_s:.0} s: waiting for the camera"),
                );
            }
        }
        if let Some(report) = &status.camera {
            stream_statistics(ui, report);
        }
    });
}

fn record_button(ui: &mut Ui, recorder: &CameraRecorder, folder: &Path, run: &Arc<RunState>) {
    let file = recorder.current();
    let text = if file.is_some() {
        RichText::new("Stop recording").color(style::BAD)
    } else {
        "Record".into()
    };
    if ui.button(text).on_hover_text("Writes the camera's streams to an MCAP file").clicked() {
        let is_recording = file.is_some();
        let recorder = recorder.clone();
        let folder = folder.to_owned();
        let state = run.clone();
        // Starting and stopping both wait for the disk, which the window must not.
        let spawned = std::thread::Builder::new().spawn(move || {
            if is_recording {
                stop_recording(&recorder, &state);
            } else {
                start_recording(&recorder, &folder, &state);
            }
        });
        if let Err(error) = spawned {
            run.note(&format!("cannot start a thread: {error}"));
        }
    }
    if let Some(RecordedFile { path, status }) = file {
        let name = path.file_name().unwrap_or_default().display();
        let RecorderStatus { frames, dropped, .. } = status;
        let bytes = HumanBytes(status.bytes);
        match status.stopped {
            Some(why) => ui.colored_label(style::BAD, format!("{name} has stopped: {why}")),
            None => ui.label(format!("{name}: {frames} frames, {bytes}, {dropped} dropped")),
        };
    }
    ui.separator();
}

fn start_recording(recorder: &CameraRecorder, folder: &Path, run: &RunState) {
    let mut paths = (1..u16::MAX).map(|number| folder.join(format!("recording-{number}.mcap")));
    if let Some(path) = paths.find(|path| !path.exists())
        && let Err(error) = recorder.start(&path, false)
    {
        run.note(&error.to_string());
    }
}

fn stop_recording(recorder: &CameraRecorder, run: &RunState) {
    let Some(RecordedFile { path, status }) = recorder.stop().pop() else { return };
    let failure = status.stopped.map_or(String::new(), |why| format!(", and then failed: {why}"));
    run.note(&format!("recorded {} frames to {}{failure}", status.frames, path.display()));
}

fn stream_statistics(ui: &mut Ui, report: &CameraReport) {
    match report.usb.as_deref() {
        Some(usb) if usb.starts_with('2') => {
            ui.colored_label(style::BAD, format!("USB {usb}: too slow for most modes"))
        }
        Some(usb) => ui.label(format!("USB {usb}")),
        None => ui.weak("no USB link"),
    };
    for (stream, counts) in &report.streams {
        ui.separator();
        ui.label(format!("{stream} {:.1} Hz", counts.rate_hz));
    }
    ui.separator();
    ui.label(format!("skew {:.1} ms", report.skew_ms))
        .on_hover_text("The mean time between colour and depth");
    let lost: u64 = report.streams.values().map(|counts| counts.missed + counts.unpaired).sum();
    ui.separator();
    ui.label(format!("{} lost before tracking", lost + report.overtaken))
        .on_hover_text(report.to_string());
}
