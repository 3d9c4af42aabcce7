//! A camera that opens, and then delivers nothing.

use super::*;
use crate::common::capture::start;
use crate::common::waiting::eventually;
use std::sync::atomic::Ordering;

/// The rates of the first four openings, the number of resets after them, and the warnings.
fn attempts(usb: &str, rate_hz: Option<u32>) -> (Vec<u32>, usize, String) {
    let silent = (0..4).map(|_| Take::from(Vec::new())).collect();
    let modes = [6, 15, 30].map(|rate_hz| (640, 480, rate_hz));
    let driver = Arc::new(Scripted::new(vec![device("1", usb, &modes)], silent));
    let mut request = request();
    (request.patience, request.rate_hz) = (Duration::from_millis(50), rate_hz);
    let (live, events) = start(driver.clone(), &request);
    assert!(eventually(|| driver.resets.load(Ordering::SeqCst) == 2));
    live.close();
    let plans = driver.plans.lock().unwrap();
    let rates = plans[..4].iter().map(|plan| plan.mode(Stream::Colour).unwrap().rate_hz);
    (rates.collect(), driver.resets.load(Ordering::SeqCst), events.warnings().concat())
}

#[test]
fn a_silent_camera_is_reset_and_slowed_down_first_of_all_on_usb_2() {
    let (rates, resets, warnings) = attempts("2.1", None);
    assert_eq!((rates, resets), (vec![30, 15, 15, 6], 2));
    assert_says(&warnings, &["delivers nothing, so it runs 640x480 at 15 Hz", "it is reset"]);
    assert_eq!(attempts("3.2", None).0, [30, 30, 30, 15]);
    assert_eq!(attempts("2.1", Some(30)).0, [30; 4]);
}
