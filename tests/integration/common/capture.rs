//! Capture from a scripted camera, in ways that do not depend on the machine's speed.

use super::scripted::{END_OF_SCRIPT, Scripted};
use super::waiting::FOREVER;
use bundleflow::source::camera::{self, CameraReport, Event, Live, Request};
use bundleflow::source::{PendingFrame, Raw, Source};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

/// A request whose watchdog never fires, so that a starved thread is not taken for an outage.
pub fn request_without_watchdog() -> Request {
    let mut request = Request::default();
    request.patience = FOREVER;
    request
}

/// Every event that a camera's listener has received.
#[derive(Clone, Default)]
pub struct EventLog(Arc<Mutex<Vec<Event>>>);

impl EventLog {
    pub fn push(&self, event: Event) {
        self.0.lock().unwrap().push(event);
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |event: &Event| match event {
            Event::Warning(warning) if !warning.contains(END_OF_SCRIPT) => Some(warning.clone()),
            _ => None,
        };
        self.0.lock().unwrap().iter().filter_map(warning).collect()
    }

    pub fn samples(&self) -> Vec<Raw> {
        let sample = |event: &Event| match event {
            Event::Raw(raw) => Some(raw.clone()),
            _ => None,
        };
        self.0.lock().unwrap().iter().filter_map(sample).collect()
    }
}

/// Opens and starts a camera, with a listener that only logs.
pub fn start(driver: Arc<Scripted>, request: &Request) -> (Live, EventLog) {
    let events = EventLog::default();
    let log = events.clone();
    let live = camera::open(driver, request).unwrap().start(move |event| log.push(event));
    (live.unwrap(), events)
}

/// All that a playback gave.
pub struct Captured {
    pub frames: Vec<PendingFrame>,
    pub report: CameraReport,
    pub events: EventLog,
}

/// Reads a playback to its end. The capture thread waits at each event until the frames before it
/// have been taken, so that none is overtaken.
pub fn capture_all(driver: Arc<Scripted>, request: &Request) -> Captured {
    let (to_test, received) = mpsc::channel();
    let (resume, resumed) = mpsc::channel();
    let listener = move |event| {
        to_test.send(event).unwrap();
        resumed.recv().unwrap()
    };
    let mut live = camera::open(driver, request).unwrap().start(listener).unwrap();
    let events = EventLog::default();
    let mut frames = Vec::new();
    for event in received {
        events.push(event);
        while live.wait(Duration::ZERO) {
            frames.push(live.next_frame().expect("the source ended before its listener"));
        }
        resume.send(()).unwrap();
    }
    frames.extend(std::iter::from_fn(|| live.next_frame()));
    let report = live.close();
    assert_eq!((report.pairs, report.overtaken), (frames.len() as u64, 0));
    Captured { frames, report, events }
}
