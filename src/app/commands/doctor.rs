//! `doctor`: what this build and this machine have, and the next step for what is missing.

use crate::app::terminal::print;
use bundleflow::source::camera::{self, CameraError, Device, Stream};
use bundleflow::vision::{Backend, VisionError};
use std::fs;
use std::path::{Path, PathBuf};

/// The USB vendor IDs of Intel and of RealSense.
const VENDORS: [&str; 2] = ["8086", "38e5"];

#[derive(Default)]
struct Findings(String);

impl Findings {
    fn add(&mut self, topic: &str, finding: impl std::fmt::Display) {
        self.0 += &crate::app::hints::with_flags(&format!("{topic:<12}{finding}\n"));
    }

    fn next_step(&mut self, step: impl std::fmt::Display) {
        self.add("  next", step);
    }
}

pub fn run() -> anyhow::Result<()> {
    let mut findings = Findings::default();
    findings.add("bundleflow", env!("CARGO_PKG_VERSION"));
    findings.add("cpu", Backend::cpu().device());
    examine_cuda(&mut findings);
    // These findings are printed first, since the SDK can take seconds over a faulty camera.
    print(&std::mem::take(&mut findings.0))?;
    let listed = camera::realsense(None).and_then(|driver| {
        findings.add("realsense", driver.version());
        driver.devices()
    });
    describe_cameras(&mut findings, listed, &usb_cameras(Path::new("/")));
    print(&findings.0)
}

fn examine_cuda(findings: &mut Findings) {
    let text = fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let is_version =
        |word: &&str| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit());
    let driver = text.split_whitespace().find(is_version);
    let cuda = Backend::cuda();
    match driver {
        Some(version) => findings.add("driver", format!("NVIDIA {version}")),
        // Jetsons and WSL have a driver without that file.
        None if cuda.is_ok() => findings.add("driver", "NVIDIA, of unknown version"),
        None => findings.add("driver", "no NVIDIA driver was found"),
    }
    match cuda {
        Ok(backend) => findings.add("cuda", backend.device()),
        Err(VisionError::CudaNotBuilt) => {
            findings.add("cuda", "not in this build, so tracking runs on the CPU");
            findings.next_step(match driver {
                Some(_) => "install the CUDA toolkit and rebuild with `--features cuda`",
                None => "with an NVIDIA card: install its driver and the CUDA toolkit, and rebuild with `--features cuda`",
            });
        }
        // This error has its own next step.
        Err(error @ VisionError::Unsupported(_)) => findings.add("cuda", error),
        Err(error) => {
            findings.add("cuda", error);
            findings.next_step(match driver {
                Some(_) => "check that `nvidia-smi` lists the card, and that CUDA_VISIBLE_DEVICES does not hide it",
                None => "with an NVIDIA card: install its driver; in a container, pass the GPU in",
            });
        }
    }
}

/// A RealSense as Linux sees it, with or without the SDK.
struct UsbCamera {
    product: String,
    megabits_per_s: f64,
    /// The device files that this user cannot read and write, each with the reason.
    inaccessible: Vec<(PathBuf, std::io::Error)>,
}

fn children(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The IMU's sensors, which lie under an interface, its HID device, and a HID sensor of that.
fn iio_devices(usb_device: &Path) -> impl Iterator<Item = PathBuf> {
    let named = |folder: PathBuf, start: &'static str| {
        children(folder).filter(move |path| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start))
        })
    };
    let hid_devices = children(usb_device.into()).flat_map(move |part| named(part, "0003:"));
    let sensors = hid_devices.flat_map(move |device| named(device, "HID-SENSOR"));
    sensors.flat_map(move |sensor| named(sensor, "iio:device"))
}

fn usb_cameras(root: &Path) -> Vec<UsbCamera> {
    let examine = |folder: PathBuf| {
        let read = |name| Some(fs::read_to_string(folder.join(name)).ok()?.trim().to_owned());
        let vendor = read("idVendor")?;
        let product = read("product")?;
        if !VENDORS.contains(&vendor.as_str()) || !product.contains("RealSense") {
            return None;
        }
        let number = |name| read(name)?.parse::<u32>().ok();
        let usb = format!("bus/usb/{:03}/{:03}", number("busnum")?, number("devnum")?);
        let videos = children(folder.clone()).flat_map(|part| children(part.join("video4linux")));
        let nodes = videos.filter_map(|video| video.file_name().map(PathBuf::from));
        let mut files: Vec<_> =
            [usb.into()].into_iter().chain(nodes).map(|node| root.join("dev").join(node)).collect();
        for sensor in iio_devices(&folder) {
            files.push(root.join("dev").join(sensor.file_name()?));
            files.push(sensor.join("buffer/enable"));
        }
        let inaccessible = files.into_iter().filter_map(|path| {
            let cause = fs::File::options().read(true).write(true).open(&path).err()?;
            // Only one program at a time can open a sensor of the IMU.
            (cause.kind() != std::io::ErrorKind::ResourceBusy).then_some((path, cause))
        });
        let megabits_per_s = read("speed")?.parse().ok()?;
        Some(UsbCamera { product, megabits_per_s, inaccessible: inaccessible.collect() })
    };
    children(root.join("sys/bus/usb/devices")).filter_map(examine).collect()
}

fn describe_cameras(
    findings: &mut Findings,
    listed: Result<Vec<Device>, CameraError>,
    plugged: &[UsbCamera],
) {
    match &listed {
        Err(CameraError::NotBuilt { .. }) => {
            findings.add("realsense", "not in this build; recordings replay without it");
            findings.next_step("for a camera: install librealsense 2.56 or later and rebuild with `--features realsense` (see docs/camera.md)");
        }
        Err(CameraError::NoSdk { cause, .. }) => {
            findings.add(
                "realsense",
                format!("no SDK was found ({cause}); recordings replay without it"),
            );
            findings.next_step("for a camera: install librealsense 2.56 or later, or name its file in BUNDLEFLOW_REALSENSE_LIBRARY (see docs/camera.md)");
        }
        Err(error) => findings.add("realsense", error),
        Ok(devices) if devices.is_empty() && plugged.is_empty() => {
            findings.add("camera", "none");
            findings.next_step("plug one into a USB 3 port, with a cable that carries data");
        }
        Ok(devices) if devices.len() < plugged.len() => {
            findings.add(
                "camera",
                format!("the SDK sees {} of {} on USB", devices.len(), plugged.len()),
            );
            findings.next_step("fix any permissions below, close other programs that use it, and replug it; librealsense 2.56 does not drive the L515");
        }
        Ok(_) => {}
    }
    for device in listed.iter().flatten() {
        let firmware = device.firmware.as_deref().unwrap_or("unknown");
        findings.add("camera", format!("{device}, firmware {firmware}"));
        use Stream::{Accel, Colour, Depth, Gyro, InfraredRight};
        let streams = [
            ("colour", Colour),
            ("depth", Depth),
            ("infrared", InfraredRight),
            ("gyro", Gyro),
            ("accel", Accel),
        ];
        for (name, stream) in streams {
            for (line, modes) in device.describe_modes(stream).split_terminator("; ").enumerate() {
                findings.add(&format!("  {}", if line == 0 { name } else { "" }), modes);
            }
        }
    }
    for UsbCamera { product, megabits_per_s, inaccessible } in plugged {
        findings.add("usb", format!("{product} at {megabits_per_s} Mbit/s"));
        if *megabits_per_s < 5000.0 {
            findings.next_step("this is a USB 2 link, with few modes; use a USB 3 port and cable");
        }
        for (path, cause) in inaccessible {
            findings.add("permissions", format!("{}: {cause}", path.display()));
        }
        if inaccessible.is_empty() {
            findings.add("permissions", "its device files can be read and written");
        } else {
            findings.next_step("copy librealsense's 99-realsense-libusb.rules to /etc/udev/rules.d, run `sudo udevadm control --reload`, and replug it; in a container, pass those files in");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_link_and_an_inaccessible_device_file_each_get_a_next_step() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        for (port, product) in [("1-2", "Intel(R) RealSense(TM) Depth Camera 435"), ("1-3", "Hub")]
        {
            let facts = [("idVendor", "8086"), ("speed", "480"), ("busnum", "1"), ("devnum", "7")];
            for (name, text) in facts.into_iter().chain([("product", product)]) {
                write(&format!("sys/bus/usb/devices/{port}/{name}"), text);
            }
        }
        write("sys/bus/usb/devices/1-2/1-2_1.0/video4linux/video4/name", "");
        write("dev/bus/usb/001/007", "");
        let examined = || {
            let mut findings = Findings::default();
            describe_cameras(&mut findings, Ok(Vec::new()), &usb_cameras(root.path()));
            findings.0
        };
        let text = examined();
        for words in ["sees 0 of 1", "435 at 480 Mbit/s", "USB 3 port", "video4: ", "udevadm"] {
            assert!(text.contains(words), "`{words}` is not in: {text}");
        }
        write("dev/video4", "");
        assert!(!examined().contains("udevadm"));

        let imu = "sys/bus/usb/devices/1-2/1-2_1.5/0003:8086:0B3A.0001/HID-SENSOR-200076.2.auto";
        write(&format!("{imu}/iio:device1/name"), "gyro_3d");
        let text = examined();
        for words in ["dev/iio:device1: ", "iio:device1/buffer/enable: ", "udevadm"] {
            assert!(text.contains(words), "`{words}` is not in: {text}");
        }
        write("dev/iio:device1", "");
        write(&format!("{imu}/iio:device1/buffer/enable"), "0");
        assert!(!examined().contains("udevadm"));
    }
}
