//! Opens the native window, and runs the application in it.

use super::app::App;
use super::viewer::Viewer;
use super::widgets::style;
use crate::app::job::{Input, Runner};
use bundleflow::pipeline::{Pace, Stop};
use eframe::egui::{Context, Ui, ViewportBuilder, ViewportCommand};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// An idle window repaints this often, to notice Ctrl-C and to count a stalled camera's seconds.
const IDLE_REPAINT: Duration = Duration::from_millis(250);

/// The window could not be opened, and nothing was tracked.
#[derive(Debug, thiserror::Error)]
#[error("cannot open a window: {0}")]
pub struct NoWindow(String);

/// Shows the window until it is closed or `interrupt` is requested, and gives the last run's result.
pub fn show(
    runner: Runner,
    input: Option<Input>,
    speed: Pace,
    interrupt: Stop,
) -> Result<anyhow::Result<()>, NoWindow> {
    let mut app = None;
    let slot = &mut app;
    let shown = open(interrupt, move |window| {
        let app = slot.insert(App::new(window, runner, input, speed));
        Box::new(|ui| app.ui(ui))
    });
    match (app, shown) {
        (Some(app), Ok(())) => Ok(app.close()),
        (Some(app), Err(why)) => Ok(app
            .close()
            .and(Err(anyhow::anyhow!("the results are saved, but the window failed: {why}")))),
        (None, Err(why)) => Err(NoWindow(why)),
        (None, Ok(())) => Ok(Ok(())),
    }
}

/// Shows a finished run until the window is closed or `interrupt` is requested.
pub fn view(mut viewer: Viewer, interrupt: Stop) -> Result<(), NoWindow> {
    let shown = open(interrupt, |window| {
        style::install(window);
        Box::new(move |ui| viewer.ui(ui))
    });
    shown.map_err(NoWindow)
}

type Contents<'a> = Box<dyn FnMut(&mut Ui) + 'a>;

fn open<'a>(
    interrupt: Stop,
    make: impl FnOnce(&Context) -> Contents<'a> + 'a,
) -> Result<(), String> {
    let viewport = ViewportBuilder::default()
        .with_title("bundleflow")
        .with_inner_size([1280.0, 720.0])
        .with_min_inner_size([1100.0, 620.0]);
    let options = eframe::NativeOptions { viewport, depth_buffer: 24, ..Default::default() };
    let create: eframe::AppCreator = Box::new(move |creation| {
        Ok(Box::new(NativeApp { contents: make(&creation.egui_ctx), interrupt }))
    });
    match catch_unwind(AssertUnwindSafe(|| eframe::run_native("bundleflow", options, create))) {
        Ok(shown) => shown.map_err(|error| describe_failure(&error.to_string())),
        Err(_) => Err("it stopped unexpectedly".into()),
    }
}

/// Strips the source location from the toolkit's error, and adds the value of `DISPLAY`.
fn describe_failure(error: &str) -> String {
    let cause = error.rsplit_once(".rs:").and_then(|(_, rest)| rest.split_once(": "));
    let display = std::env::var("DISPLAY").map(|name| format!(" (DISPLAY is {name})"));
    format!("{}{}", cause.map_or(error, |(_, cause)| cause), display.unwrap_or_default())
}

struct NativeApp<'a> {
    contents: Contents<'a>,
    interrupt: Stop,
}

impl eframe::App for NativeApp<'_> {
    fn logic(&mut self, ctx: &Context, _: &mut eframe::Frame) {
        if self.interrupt.is_requested() {
            ctx.send_viewport_cmd(ViewportCommand::Close);
        }
        ctx.request_repaint_after(IDLE_REPAINT);
    }

    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        (self.contents)(ui);
    }
}
