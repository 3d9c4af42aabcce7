//! Live capture, with a scripted camera in place of the SDK. `.ci/live.py` drives the real SDK.

mod faults;
mod imu;
mod recovery;
mod timing;

use crate::common::assert_says;
use crate::common::capture::{capture_all, request_without_watchdog};
use crate::common::program::{Ended, bundleflow};
use crate::common::scripted::{CALIBRATION, SIZE, Scripted, Step, Take, Tick, device, request};
use bundleflow::geometry::{Intrinsics, LensModel, Size};
use bundleflow::image::Image;
use bundleflow::source::camera::{self, Control, Device, Mode, Preset, Request, Stream};
use bundleflow::source::{SourceInfo, StreamKind};
use std::sync::Arc;
use std::time::Duration;

const USB_3: &[(usize, usize, u32)] = &[(640, 480, 15), (640, 480, 30), (1280, 720, 30)];
const USB_2: &[(usize, usize, u32)] = &[(424, 240, 6), (640, 480, 15), (1280, 720, 6)];

fn driver(devices: Vec<Device>) -> Scripted {
    Scripted::new(devices, vec![Vec::new().into()])
}

fn open(
    driver: impl Into<Arc<Scripted>>,
    change: impl FnOnce(&mut Request),
) -> Result<SourceInfo, String> {
    let mut request = request();
    change(&mut request);
    let opened = camera::open(driver.into(), &request).map_err(|error| error.to_string())?;
    Ok(opened.info().clone())
}

#[test]
fn a_camera_is_chosen_by_serial() {
    let two = || driver(vec![device("111", "3.2", USB_3), device("222", "3.2", USB_3)]);
    let info = open(two(), |request| request.serial = Some("222".into())).unwrap();
    assert_says(&info.format, &["serial 222", "USB 3.2", "30 Hz"]);
    assert_eq!((info.size, info.calibration), (Size::new(640, 480), CALIBRATION));
    assert_eq!((info.camera.as_deref(), info.warnings.len()), (Some("Intel RealSense D435"), 0));

    assert_says(&open(two(), |_| {}).unwrap_err(), &["`Request::serial`", "111", "222"]);
    let unknown = open(two(), |request| request.serial = Some("333".into()));
    assert_says(&unknown.unwrap_err(), &["333", "111", "222"]);
    assert_says(&open(driver(Vec::new()), |_| {}).unwrap_err(), &["no camera", "plug one in"]);
}

#[test]
fn a_usb_2_link_is_named_with_a_mode_that_works() {
    let slow = || driver(vec![device("1", "2.1", USB_2)]);
    let refused = open(slow(), |request| request.rate_hz = Some(30)).unwrap_err();
    assert_says(&refused, &["on USB 2.1", "at 30 Hz", "USB 3 port", "640x480 at 15 Hz"]);
    let advised = |request: &mut Request| {
        request.size = Some(Size::new(640, 480));
        request.rate_hz = Some(15);
    };
    assert_says(&open(slow(), advised).unwrap().format, &["15 Hz"]);

    let warnings = open(slow(), |_| {}).unwrap().warnings.join("\n");
    assert_says(&warnings, &["on USB 2.1", "640x480 at 30 Hz", "runs 640x480 at 15 Hz"]);
}

#[test]
fn a_link_that_refuses_a_listed_mode_gets_a_lighter_one() {
    let narrow =
        || Scripted { bandwidth: Some(640 * 480 * 15), ..driver(vec![device("1", "2.1", USB_3)]) };
    assert_says(&open(narrow(), |_| {}).unwrap().warnings[0], &["runs 640x480 at 15 Hz"]);
    let refused = open(narrow(), |request| request.size = Some(Size::new(1280, 720))).unwrap_err();
    assert_says(&refused, &["USB 2.1", "Couldn't resolve", "choose 640x480 at 15, 30 Hz"]);
}

#[test]
fn the_options_reach_the_camera_with_exposure_priority_off() {
    let controls = |change: fn(&mut Request)| {
        let driver = Arc::new(driver(vec![device("1", "3.2", USB_3)]));
        open(driver.clone(), change).unwrap();
        driver.plans.lock().unwrap()[0].controls.clone()
    };
    let usual = controls(|_| {});
    assert!(usual.contains(&Control::AutoExposurePriority(false)));
    assert!(
        usual.contains(&Control::Emitter(true)) && usual.contains(&Control::ColourExposure(None))
    );
    let changed = controls(|request| {
        request.emitter = false;
        request.preset = Some(Preset::HighAccuracy);
        request.colour_exposure = Some(Duration::from_millis(8));
    });
    assert_eq!(changed[0], Control::Preset(Preset::HighAccuracy));
    assert!(changed.contains(&Control::Emitter(false)));
    assert!(changed.contains(&Control::ColourExposure(Some(Duration::from_millis(8)))));
}

#[test]
fn infrared_warns_of_the_projector_and_the_imu_runs_where_there_is_one() {
    let mut with_imu = device("1", "3.2", USB_3);
    for (stream, rate_hz) in [(Stream::Gyro, 400), (Stream::Gyro, 200), (Stream::Accel, 250)] {
        with_imu.modes.push(Mode::new(stream, Size::new(0, 0), rate_hz));
    }
    let all = |request: &mut Request| (request.infrared, request.imu) = (true, true);
    let info = open(driver(vec![with_imu]), all).unwrap();
    assert_says(&info.warnings.concat(), &["dots", "`Request::emitter` off"]);
    let streams: Vec<_> = info.streams.iter().map(|s| (s.kind, s.rate_hz.unwrap())).collect();
    use StreamKind::{Accel, Gyro, Infrared};
    assert_eq!(streams[2..], [(Infrared, 30.0), (Infrared, 30.0), (Gyro, 200.0), (Accel, 250.0)]);

    let dark = open(driver(vec![device("1", "3.2", USB_3)]), |request| {
        all(request);
        request.emitter = false;
    });
    assert_eq!(dark.map(|info| (info.streams.len(), info.warnings.len())), Ok((4, 0)));
}

#[test]
fn the_inverse_lens_of_a_d455_is_applied_forwards() {
    let mut calibration = CALIBRATION;
    calibration.colour = Intrinsics::pinhole(640.0, 640.0, 640.0, 360.0)
        .with_distortion([-0.055, 0.065, 0.0005, -0.0005, -0.021])
        .with_model(LensModel::InverseBrownConrady);
    let take = Take { calibration, steps: Vec::new() };
    let driver = Scripted::new(vec![device("1", "3.2", &[(1280, 720, 30)])], vec![take]);
    let lens = open(driver, |_| {}).unwrap().calibration.colour;
    let gap = |a: [f64; 2], b: [f64; 2]| (a[0] - b[0]).hypot(a[1] - b[1]);
    // From `rs2_project_point_to_pixel` of librealsense 2.56.5.
    for (ray, pixel) in [([0.6, 0.3], [1018.559, 549.496]), ([-1.0, 0.55], [3.578, 710.220])] {
        assert!(gap(lens.project(ray), pixel) < 0.01, "{:?}", lens.project(ray));
    }
    for corner in [[0.0, 0.0], [1279.0, 0.0], [0.0, 719.0], [1279.0, 719.0]] {
        assert!(gap(lens.project(lens.unproject(corner)), corner) < 0.01);
    }
}

#[test]
fn the_users_calibration_wins_unless_it_cannot_fit() {
    let usual = || driver(vec![device("1", "3.2", USB_3)]);
    let info = open(usual(), |r| r.calibration.depth_units_per_metre = Some(4000.0)).unwrap();
    assert_eq!(info.calibration.depth_units_per_metre, 4000.0);
    assert_eq!(
        info.calibration_origin,
        "the camera; depth scale from `CalibrationOverride::depth_units_per_metre`"
    );
    let lens = Intrinsics::pinhole(900.0, 900.0, 960.0, 540.0);
    let refused = open(usual(), |request| request.calibration.intrinsics = Some(lens));
    assert_says(&refused.unwrap_err(), &["outside the 640x480 image"]);
}

#[test]
fn a_stale_configuration_is_warned_of_and_a_recording_keeps_the_camera_s_calibration() {
    let mut request = request();
    let mut stale = CALIBRATION;
    stale.colour.fx = 300.0;
    stale.depth_units_per_metre = 5000.0;
    request.calibration.calibration = Some(stale);
    let opened = camera::open(Scripted::playback(Vec::new()), &request).unwrap();
    let warnings = opened.info().warnings.concat();
    assert_says(&warnings, &["(1000, from the camera)", "the source's own (the camera)"]);
    assert_eq!((opened.info().calibration, opened.own_info().calibration), (stale, CALIBRATION));
}

#[test]
fn implausible_depth_is_warned_of_once_there_is_any() {
    for (units, warnings) in [(None, 0), (Some(100.0), 1)] {
        let depth = |(frame, mm)| Tick::steady(frame).depth(Image::filled(SIZE, mm));
        let samples = [0, 2000, 2000].into_iter().enumerate().map(depth).collect();
        let mut request = request_without_watchdog();
        request.calibration.depth_units_per_metre = units;
        let captured = capture_all(Scripted::playback(vec![Step::Deliver(samples)]), &request);
        assert_eq!(captured.events.warnings().len(), warnings);
        for text in captured.events.warnings() {
            assert_says(&text, &["20.000 m", "`CalibrationOverride::depth_units_per_metre`"]);
        }
    }
}

#[test]
fn an_sdk_that_is_too_old_is_refused_with_both_versions() {
    let check = |installed| camera::check_sdk(installed, [2, 56, 5]).map_err(|e| e.to_string());
    assert_says(&check([2, 54, 2]).unwrap_err(), &["2.54.2 is installed", "needs 2.56.5"]);
    assert!(check([3, 60, 0]).is_err());
    assert_eq!((check([2, 56, 1]), check([2, 58, 0])), (Ok(()), Ok(())));
}

#[test]
fn without_the_sdk_it_says_how_to_get_it() {
    let advice = if cfg!(has_realsense) { "libabsent.so" } else { "--features realsense" };
    let bundleflow = || {
        let mut command = bundleflow();
        command.env("BUNDLEFLOW_REALSENSE_LIBRARY", "libabsent.so");
        command
    };
    let folder = tempfile::tempdir().unwrap();
    for args in
        ["live", "record new.mcap", "live --from-bag a.bag", "live --out run --record run/new.mcap"]
    {
        Ended::of(bundleflow().current_dir(&folder).args(args.split(' ')))
            .assert(1, &[advice, "install librealsense"]);
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    let doctor = Ended::of(bundleflow().arg("doctor")).assert(0, &[]);
    assert_says(&doctor.stdout, &["cpu", "driver", "cuda", advice]);
}

#[test]
fn bad_usage_is_refused_before_a_camera_is_opened() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("old.mcap"), "kept").unwrap();
    for (args, status, words) in [
        ("record old.mcap", 1, "--force"),
        ("live --record old.mcap", 1, "--force"),
        ("live --record old.mcap --force --from-bag old.mcap", 2, "being played"),
        ("record absent/new.mcap", 1, "cannot write absent/new.mcap"),
        ("live --force --out run --record absent/new.mcap", 1, "cannot write absent/new.mcap"),
        ("record new.bag", 2, "end in .mcap"),
        ("record new.mcap --seconds 0", 2, "above 0"),
        ("live --resolution 640", 2, "848x480"),
        ("live --exposure nan", 2, "above 0"),
        ("live --fps 0", 2, "--fps"),
        ("live --infrared", 2, "--record"),
        ("live --from-bag a.bag --emitter off", 2, "cannot be used with"),
    ] {
        Ended::of(bundleflow().current_dir(&folder).args(args.split(' '))).assert(status, &[words]);
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("old.mcap")).unwrap(), "kept");
}
