"""Has the RealSense SDK write bags from the sample, and runs `live` and `record` on its playback.

usage: live.py BUNDLEFLOW SDK_LIBRARY_FOLDER KEPT_BAG
"""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import pyrealsense2 as rs
from checks import built_shim, output_of, require
from PIL import Image

SAMPLE = Path("recordings/sample")
FRAMES = 30
READINGS_A_FRAME = 4
# The playback runs in real time and loses frames, the more so on a busy machine.
LEAST_FRAMES = 15
MAX_ERROR_M = 0.01
# A depth camera to be read back; it does not fit the sample's pixels.
TURN_RAD, SHIFT_M = 0.02, [0.015, 0.0003, -0.0002]
DISTORTION = [-0.055, 0.065, 0.0005, -0.0005, -0.021]


def sample(listing: str, folder: Path = SAMPLE) -> list[tuple[float, np.ndarray]]:
    rows = [row.split() for row in (folder / listing).read_text().splitlines() if row[0] != "#"]
    return [(float(stamp), np.asarray(Image.open(folder / name))) for stamp, name in rows]


def to_yuyv(rgb: np.ndarray) -> np.ndarray:
    weights = np.array([[66, 129, 25], [-38, -74, 112], [112, -94, -18]]) / 256
    yuv: np.ndarray = (rgb @ weights.T + [16, 128, 128]).round().astype(np.uint8)
    yuv[:, 1::2, 1] = yuv[:, 0::2, 2]
    return yuv[..., :2]


def extrinsics(turn_rad: float, shift_m: list[float]) -> rs.extrinsics:
    cos, sin, result = np.cos(turn_rad), np.sin(turn_rad), rs.extrinsics()
    # About z, by columns.
    result.rotation, result.translation = [cos, sin, 0, -sin, cos, 0, 0, 0, 1], shift_m
    return result


def write_bag(path: Path, *, awkward: bool) -> None:
    """An awkward bag is compressed, and has YUYV, a bent lens and a smaller depth camera."""
    calibration = tomllib.loads((SAMPLE / "calibration.toml").read_text())
    unit_m, lens = 1 / calibration["depth_units_per_metre"], calibration["colour"]
    colours, depths, step = sample("rgb.txt"), sample("depth.txt"), 2 if awkward else 1
    device = rs.software_device()
    device.register_info(rs.camera_info.serial_number, "123")
    stereo, camera, imu = (device.add_sensor(f"{n} Module") for n in ("Stereo", "RGB", "Motion"))
    stereo.add_read_only_option(rs.option.depth_units, unit_m)
    stereo.add_read_only_option(rs.option.stereo_baseline, 50)

    def video(sensor: rs.sensor, kind: rs.stream, index: int, form: rs.format) -> rs.stream_profile:
        shrink, k, spec = step if sensor is stereo else 1, rs.intrinsics(), rs.video_stream()
        k.height, k.width = (side // shrink for side in depths[0][1].shape)
        k.fx, k.fy, k.ppx, k.ppy = (lens[key] / shrink for key in ("fx", "fy", "cx", "cy"))
        if awkward and sensor is camera:
            k.model, k.coeffs = rs.distortion.inverse_brown_conrady, DISTORTION
        spec.type, spec.index, spec.uid, spec.fmt = kind, index, 10 * int(kind) + index, form
        spec.width, spec.height, spec.fps, spec.intrinsics = k.width, k.height, 30, k
        return sensor.add_video_stream(spec, True)

    def motion(kind: rs.stream) -> rs.stream_profile:
        spec = rs.motion_stream()
        spec.type, spec.index, spec.uid = kind, 0, 10 * int(kind)
        spec.fmt, spec.fps = rs.format.motion_xyz32f, 30 * READINGS_A_FRAME
        return imu.add_motion_stream(spec, True)

    depth = video(stereo, rs.stream.depth, 0, rs.format.z16)
    left, right = (video(stereo, rs.stream.infrared, index, rs.format.y8) for index in (1, 2))
    colour = video(camera, rs.stream.color, 0, rs.format.yuyv if awkward else rs.format.rgb8)
    gyro, accel = motion(rs.stream.gyro), motion(rs.stream.accel)
    same = extrinsics(0, [0, 0, 0])
    depth.register_extrinsics_to(colour, extrinsics(TURN_RAD, SHIFT_M) if awkward else same)
    depth.register_extrinsics_to(right, extrinsics(0, [-0.05, 0, 0]))
    for profile in (left, gyro, accel):
        depth.register_extrinsics_to(profile, same)

    recorder, sink = rs.recorder(str(path), device, awkward), rs.frame_queue(1)
    running = [(stereo, [depth, left, right]), (camera, [colour]), (imu, [gyro, accel])]
    for sensor, profiles in running:
        sensor.open(profiles)
        sensor.start(sink)
    for number, ((stamp, rgb), (_, raw)) in enumerate(zip(colours, depths, strict=True), 1):
        grey = rgb[::step, ::step, 1]
        for sensor, profile, pixels in [
            (stereo, depth, raw[::step, ::step].astype(np.uint16)),
            (stereo, left, grey),
            (stereo, right, grey),
            (camera, colour, to_yuyv(rgb) if awkward else rgb),
        ]:
            frame = rs.software_video_frame()
            frame.stride, frame.bpp = pixels[0].nbytes, pixels[0].nbytes // pixels.shape[1]
            frame.profile, frame.depth_units = profile.as_video_stream_profile(), unit_m
            frame.pixels = np.frombuffer(pixels.tobytes(), np.uint8)
            frame.timestamp, frame.frame_number = 1000 * stamp, number
            frame.domain = rs.timestamp_domain.global_time
            sensor.on_video_frame(frame)
        for part in range(READINGS_A_FRAME):
            for profile in (gyro, accel):
                reading, vector = rs.software_motion_frame(), rs.vector()
                vector.x, vector.y, vector.z = 0.0, -9.8, 0.0
                reading.data, reading.profile = vector, profile.as_motion_stream_profile()
                reading.timestamp = 1000 * (stamp + part / profile.fps())
                reading.frame_number = READINGS_A_FRAME * number + part
                reading.domain = rs.timestamp_domain.global_time
                imu.on_motion_frame(reading)
                # The bag is played at the pace it was written at. This is a third of the camera's.
                time.sleep(0.05 / READINGS_A_FRAME)
    # The SDK writes on a thread of its own, and finishes the file when the recorder goes.
    time.sleep(1)
    for sensor, _ in running:
        sensor.stop()
        sensor.close()
    del recorder


def check_tracking(binary: str, bag: Path, folder: Path) -> None:
    run, recording = folder / "run", folder / "live.mcap"
    print(output_of(binary, "live", "--from-bag", bag, "--out", run, "--record", recording))
    report = json.loads((run / "report.json").read_text())
    camera = report["camera"]
    require(camera["pairs"] >= LEAST_FRAMES, f"{camera['pairs']} of {FRAMES} frames arrive")
    require(camera["pairs"] == report["frames"] + camera["overtaken"], "each is accounted for")
    scores = output_of(binary, "eval", run / "trajectory.txt", SAMPLE / "groundtruth.txt", "--json")
    error_m = json.loads(scores)["ate_m"]["rmse"]
    require(error_m < MAX_ERROR_M, f"{report['tracked']} are tracked, with an ATE of {error_m} m")
    frames = json.loads(output_of(binary, "info", recording, "--json"))["frames"]
    require(frames >= LEAST_FRAMES, f"the recording opens, with {frames} frames")


def check_localising(binary: str, bag: Path, folder: Path) -> None:
    mapped, run = folder / "mapped", folder / "localised"
    output_of(binary, "replay", SAMPLE, "--out", mapped)
    output_of(binary, "live", "--from-bag", bag, "--map", mapped, "--localize-only", "--out", run)
    known, found = (
        {round(row[0], 3): row[1:4] for row in np.loadtxt(path / "trajectory.txt")}
        for path in (mapped, run)
    )
    apart_m = max(float(np.linalg.norm(place - known[stamp])) for stamp, place in found.items())
    holds = len(found) >= LEAST_FRAMES // 2 and apart_m < MAX_ERROR_M
    require(holds, f"{len(found)} frames are found in a saved map, within {apart_m:.4f} m")


def check_recording(binary: str, bag: Path, folder: Path) -> None:
    recording, frames = folder / "record.mcap", folder / "frames"
    print(output_of(binary, "record", recording, "--from-bag", bag, "--infrared"))
    streams = json.loads(output_of(binary, "info", recording, "--json"))["streams"]
    counts = [(stream["kind"], stream["count"]) for stream in streams]
    infrared = [count for kind, count in counts if kind == "infrared"]
    require(len(infrared) == 2 and min(infrared) >= LEAST_FRAMES, f"infrared is there: {infrared}")
    readings = [count for kind, count in counts if kind in ("gyro", "accel", "imu")]
    require(len(readings) == 2 and min(readings) > FRAMES, f"the IMU outpaces it: {readings}")

    output_of(binary, "convert", recording, frames)
    calibration = tomllib.loads((frames / "calibration.toml").read_text())
    lens, depth = calibration["colour"], calibration["depth"]
    require(calibration["depth_units_per_metre"] == 5000, "the depth unit is the camera's")
    require(np.allclose(lens["distortion"], DISTORTION, atol=1e-6), "so is the distortion")
    place = depth["rotation_rad"] + depth["translation_m"]
    require(np.allclose(place, [0, 0, TURN_RAD, *SHIFT_M], atol=1e-6), "and the depth camera")

    def differences(listing: str, step: int) -> list[float]:
        originals = {round(stamp, 3): image[::step, ::step] for stamp, image in sample(listing)}
        return [
            np.abs(image.astype(int) - originals[round(stamp, 3)]).mean()
            for stamp, image in sample(listing, frames)
        ]

    require(max(differences("depth.txt", 2)) == 0, "depth is exact")
    worst = max(differences("rgb.txt", 1))
    require(worst < 3, f"colour comes through YUYV {worst:.2f} levels off")


def check_with_the_shim(binary: str, bag: Path, folder: Path, sdk: Path) -> None:
    recording = folder / "shimmed.mcap"
    ended = subprocess.run(
        [binary, "record", str(recording), "--from-bag", str(bag)],
        capture_output=True,
        text=True,
        check=False,
        env={**os.environ, **built_shim("realsense", folder, sdk / "librealsense2.so")},
    )
    said = ended.stderr
    require(ended.returncode == 0 and "newer kind" in said, "a stream of a newer kind is ignored")
    require(said.count("shim: a pipeline") == 1, "one pipeline carries every stream")
    streams = json.loads(output_of(binary, "info", recording, "--json"))["streams"]
    readings = [stream["count"] for stream in streams if stream["kind"] in ("gyro", "accel", "imu")]
    # The playback drops what comes before the pipeline has started.
    least = (FRAMES - 2) * READINGS_A_FRAME
    require(len(readings) == 2 and min(readings) >= least, f"the IMU's samples arrive: {readings}")


def check_own_calibration(binary: str, bag: Path, folder: Path) -> None:
    run, recording = folder / "overridden", folder / "overridden.mcap"
    live: list[str | Path] = [binary, "live", "--from-bag", bag, "--out", run, "--force"]
    output_of(*live, "--record", recording, "--depth-scale", "4000")
    units = json.loads(output_of(binary, "info", recording, "--json"))["depth_units_per_metre"]
    require(units == 5000, "a recording keeps the camera's calibration, not the user's")
    ended = subprocess.run([*live, "--record", folder / "absent/x.mcap"], check=False)
    kept = ended.returncode == 1 and (run / "trajectory.txt").exists()
    require(kept, "a recording that cannot be written does not cost the earlier run")


def check_interrupt(binary: str, bag: Path, folder: Path) -> None:
    run = folder / "interrupted"
    with subprocess.Popen([binary, "live", "--from-bag", str(bag), "--out", str(run)]) as process:
        rows = run / "frames.csv"
        while process.poll() is None and not (rows.exists() and rows.stat().st_size):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        began, status = time.monotonic(), process.wait(timeout=10)
    frames = json.loads((run / "report.json").read_text())["frames"]
    saved = status == 0 and 0 < frames < LEAST_FRAMES
    require(saved, f"Ctrl-C saves the run, and ends it in {time.monotonic() - began:.2f} s")


def check_full_disk(binary: str, bag: Path, folder: Path) -> None:
    run, recording = folder / "full", folder / "full.mcap"
    ended = subprocess.run(
        [binary, "live", "--from-bag", str(bag), "--out", str(run), "--record", str(recording)],
        capture_output=True,
        text=True,
        check=False,
        # With SIGXFSZ ignored, as Python has it, a write past the limit fails as on a full disk.
        restore_signals=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20)),
    )
    require(ended.returncode == 1 and "stopped early" in ended.stderr, "a full disk is an error")
    kept = json.loads(output_of(binary, "info", recording, "--json"))["frames"]
    frames = json.loads((run / "report.json").read_text())["frames"]
    require(0 < kept < LEAST_FRAMES <= frames, f"the file keeps {kept} frames of a run of {frames}")


def check_refusals(binary: str, bag: Path, folder: Path) -> None:
    cut = folder / "cut.bag"
    cut.write_bytes(bag.read_bytes()[:100_000])
    cases: list[tuple[list[str | Path], str]] = [
        ([bag, "--fps", "60"], "288x216 at 30 Hz"),
        ([bag, "--serial", "456"], "serial 123"),
        ([cut], "`replay`"),
        ([folder / "absent.bag"], "cannot be opened"),
    ]
    for flags, words in cases:
        command = [binary, "live", "--from-bag", *map(str, flags), "--out", str(folder / "none")]
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        require(ended.returncode == 1 and words in ended.stderr, ended.stderr.strip())


def main() -> None:
    binary, sdk, kept_bag = sys.argv[1:]
    require(
        "librealsense2" not in output_of("ldd", binary),
        "the program does not need the SDK to start",
    )
    require("librealsense 2." in output_of(binary, "doctor"), "doctor finds the SDK")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain, awkward = folder / "plain.bag", folder / "awkward.bag"
        write_bag(plain, awkward=False)
        write_bag(awkward, awkward=True)
        check_tracking(binary, plain, folder)
        check_localising(binary, plain, folder)
        check_recording(binary, awkward, folder)
        check_with_the_shim(binary, plain, folder, Path(sdk))
        check_own_calibration(binary, plain, folder)
        check_interrupt(binary, plain, folder)
        check_full_disk(binary, plain, folder)
        check_refusals(binary, plain, folder)
        shutil.copy(plain, kept_bag)


if __name__ == "__main__":
    main()
