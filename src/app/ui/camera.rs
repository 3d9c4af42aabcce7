//! The camera's bar: its link, its true rates, and the record button.

use super::look;
use super::run::{Shared, Status};
use crate::app::camera::{CameraRecorder, RecordedFile};
use crate::app::job::RunObserver;
use bundleflow::source::camera::CameraReport;
use eframe::egui::{RichText, Ui};
use indicatif::HumanBytes;
use std::path::Path;
use std::sync::Arc;

/// With no frame for this long, the camera is said to be silent.
const SILENT_S: f32 = 1.0;

pub fn ui(
    ui: &mut Ui,
    recorder: &CameraRecorder,
    folder: &Path,
    status: &Status,
    run: &Arc<Shared>,
) {
    ui.horizontal_wrapped(|ui| {
        if !status.is_over {
            record(ui, recorder, folder, run);
            let silent_s = status.last_frame.map_or(0.0, |last| last.elapsed().as_secs_f32());
            if silent_s >= SILENT_S {
                ui.colored_label(
                    look::BAD,
                    format!("No frame for {silent_s:.0} s: waiting for the camera"),
                );
            }
        }
        status.camera.iter().for_each(|report| figures(ui, report));
    });
}

fn record(ui: &mut Ui, recorder: &CameraRecorder, folder: &Path, run: &Arc<Shared>) {
    let take = recorder.current();
    let text = if take.is_some() {
        RichText::new("Stop recording").color(look::BAD)
    } else {
        "Record".into()
    };
    if ui.button(text).on_hover_text("Writes the camera's streams to an MCAP file").clicked() {
        let (recorder, folder, own, is_stop) =
            (recorder.clone(), folder.to_owned(), run.clone(), take.is_some());
        // Both wait for the disk.
        let switched = std::thread::Builder::new().spawn(move || {
            if is_stop {
                if let Some(RecordedFile { path, status }) = recorder.stop().pop() {
                    let why = status.stopped.map(|why| format!(", and then failed: {why}"));
                    let (frames, path) = (status.frames, path.display());
                    own.note(&format!(
                        "recorded {frames} frames to {path}{}",
                        why.unwrap_or_default()
                    ));
                }
            } else if let Some(path) = (1..u16::MAX)
                .map(|n| folder.join(format!("recording-{n}.mcap")))
                .find(|path| !path.exists())
                && let Err(error) = recorder.start(&path, false)
            {
                own.note(&error.to_string());
            }
        });
        switched
            .err()
            .iter()
            .for_each(|error| run.note(&format!("cannot start a thread: {error}")));
    }
    if let Some(take) = take {
        let (name, status) = (take.path.file_name().unwrap_or_default().display(), take.status);
        let (frames, bytes, dropped) = (status.frames, HumanBytes(status.bytes), status.dropped);
        match status.stopped {
            Some(why) => ui.colored_label(look::BAD, format!("{name} has stopped: {why}")),
            None => ui.label(format!("{name}: {frames} frames, {bytes}, {dropped} dropped")),
        };
    }
    ui.separator();
}

fn figures(ui: &mut Ui, report: &CameraReport) {
    match report.usb.as_deref() {
        Some(usb) if usb.starts_with('2') => {
            ui.colored_label(look::BAD, format!("USB {usb}: too slow for most modes"))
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
