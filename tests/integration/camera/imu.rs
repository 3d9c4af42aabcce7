//! The IMU, from the camera to a recording and through `convert`.

use super::*;
use bundleflow::geometry::{ImuCalibration, Pose, Stamp};
use bundleflow::output::Recorder;
use bundleflow::source::camera::{Domain, Event, Sample};
use bundleflow::source::{self, Raw, Source};

const FRAMES: usize = 45;
const READINGS: usize = 600;
const END: Stamp = Stamp::from_nanos(i64::MAX);

fn reading(number: usize, stream: Stream) -> Sample {
    let tick = Tick(number as u64, Tick::steady(0).1 + number as i64 * 2500, Domain::Hardware);
    tick.sample(|stamp| match stream {
        Stream::Gyro => Raw::Gyro { stamp, rad_per_s: [number as f64, 0.0, 0.0] },
        _ => Raw::Accel { stamp, m_per_s2: [number as f64, -9.8, 0.0] },
    })
}

/// A camera whose IMU has both sensors at 400 Hz, of which only `working` deliver.
fn camera_with(working: &[Stream]) -> Arc<Scripted> {
    let frame = |frame: usize| {
        let numbers = frame * READINGS / FRAMES..(frame + 1) * READINGS / FRAMES;
        let readings = numbers.flat_map(|n| working.iter().map(move |&own| reading(n, own)));
        let tick = Tick::steady(frame);
        let grey = |index| {
            tick.sample(|stamp| Raw::Infrared {
                index,
                stamp,
                image: Image::filled(SIZE, index).into(),
            })
        };
        let images = [
            tick.colour(Image::filled(SIZE, [9; 3])),
            tick.depth(Image::filled(SIZE, 900)),
            grey(1),
            grey(2),
        ];
        Step::Deliver(images.into_iter().chain(readings).collect())
    };
    let driver = Scripted::playback(Vec::from_iter((0..FRAMES).map(frame)));
    let modes = [Stream::Gyro, Stream::Accel].map(|own| Mode::new(own, Size::default(), 400));
    driver.devices.lock().unwrap()[0].modes.extend(modes);
    driver
}

fn with_imu() -> Request {
    let mut request = request_without_watchdog();
    (request.imu, request.infrared) = (true, true);
    request
}

/// The x of each reading that is left, for the gyroscope and for the accelerometer.
fn readings_of(source: &mut dyn Source) -> [Vec<f64>; 2] {
    let samples = source.take_imu(END);
    [
        samples.iter().filter_map(|sample| Some(sample.gyro_rad_per_s?[0])).collect(),
        samples.iter().filter_map(|sample| Some(sample.accel_m_per_s2?[0])).collect(),
    ]
}

#[test]
fn no_reading_at_400_hz_is_lost_from_the_camera_to_a_converted_recording() {
    let scratch = tempfile::tempdir().unwrap();
    let [recorded, converted] = ["a.mcap", "b.mcap"].map(|name| scratch.path().join(name));
    let opened = camera::open(camera_with(&[Stream::Gyro, Stream::Accel]), &with_imu()).unwrap();
    let mut info = opened.info().clone();
    let colour_from_imu = Pose::new([0.02, -0.005, -0.011].into(), [0.01, 0.0, 0.02].into());
    info.imu = Some(ImuCalibration::new(Some(colour_from_imu)));
    let recorder = Recorder::create(&recorded, false, &info, opened.infrared()).unwrap();
    let sink = recorder.clone();
    let listener = move |event| {
        if let Event::Raw(raw) = event {
            sink.offer(raw);
        }
    };
    let mut live = opened.start(listener).unwrap();
    while live.next_frame().is_some() {}
    let all = [(); 2].map(|()| Vec::from_iter((0..READINGS).map(|number| number as f64)));
    assert_eq!(readings_of(&mut live), all);
    live.close();
    recorder.finish();

    Ended::of(bundleflow().arg("convert").args([&recorded, &converted])).assert(0, &[]);
    let [first, second] = [recorded, converted].map(|path| {
        let mut source = source::open(path, &Default::default()).unwrap();
        let found = source.info().imu.unwrap().colour_from_imu.unwrap();
        assert!((found.to_matrix() - colour_from_imu.to_matrix()).norm() < 1e-9);
        assert_eq!(readings_of(source.as_mut()), all);
        let infrared = std::iter::from_fn(|| source.take_infrared(END)).map(Result::unwrap);
        (infrared.collect::<Vec<_>>(), source.info().infrared.unwrap())
    });
    assert!(first.0.len() > 2 && first == second);
}

#[test]
fn a_silent_sensor_is_named_once_and_the_images_go_on() {
    let captured = capture_all(camera_with(&[Stream::Accel]), &with_imu());
    let [warning] = &captured.events.warnings()[..] else {
        panic!("{:?}", captured.events.warnings())
    };
    assert_says(warning, &["gyro", "is silent"]);
    assert_eq!(captured.frames.len(), FRAMES);
}

#[test]
fn an_imu_that_holds_back_every_image_is_switched_off() {
    let images = Step::Deliver(Tick::steady(0).numbered_pair(0).into());
    let driver = Scripted::single(vec![Vec::new().into(), vec![images].into()]);
    let modes = [Stream::Gyro, Stream::Accel].map(|own| Mode::new(own, Size::default(), 400));
    driver.devices.lock().unwrap()[0].modes.extend(modes);
    let mut request = request();
    request.imu = true;
    let (mut live, events) = crate::common::capture::start(driver.clone(), &request);
    assert!(live.next_frame().is_some());
    assert_says(&events.warnings().concat(), &["is silent, and the images go on without it"]);
    let plans = driver.plans.lock().unwrap();
    assert_eq!([0, 1].map(|opening| plans[opening].mode(Stream::Gyro).is_some()), [true, false]);
}
