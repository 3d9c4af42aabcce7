"""What the node survives, and what it says when nothing arrives."""

import io
import time
from array import array

import numpy as np
import PIL.Image
from bundleflow import Frame
from bundleflow_ros.geometry import header, nanoseconds
from bundleflow_ros.topics import latched
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from robot import Clip, Robot, Start, image, later, pose_of, trajectory
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, Imu
from tf2_msgs.msg import TFMessage


def longest_step_m(robot: Robot) -> float:
    return np.linalg.norm(np.diff(trajectory(robot.odometry).poses[:, :3, 3], axis=0), axis=1).max()


def miss_m(poses: list[PoseWithCovarianceStamped], room: Clip, position: int) -> float:
    """By the distance from the start, which does not depend on which way is up."""
    truth = room.true_base(room.frames[position])
    return abs(np.linalg.norm(pose_of(poses[-1])[:3, 3]) - np.linalg.norm(truth[:3, 3]))


def test_a_publisher_that_stops_and_returns_and_then_changes_size(start: Start, room: Clip) -> None:
    robot = start()
    poses = robot.listen(PoseWithCovarianceStamped, "/bundleflow/pose")
    robot.play(room[:25])
    robot.unplug()
    robot.wait_for_words("/color/image has fallen silent", "nobody publishes it")
    robot.play(later(room[25:50], 5))
    assert miss_m(poses, room, 49) < 0.02
    robot.play(later(room[50:75].halved(), 5))
    assert "tracking 160x120" in robot.log and miss_m(poses, room, 74) < 0.04
    assert longest_step_m(robot) < 0.1

    wide = later(room[75:90], 5)
    wide.frames[:] = [Frame(own.stamp_s, own.rgb[:160], own.depth[:160]) for own in wide.frames]
    robot.play(wide)
    assert "is set aside" in robot.log and miss_m(poses, room, 89) < 0.1

    robot.set("save_map_file", "room.bfmap")
    assert "room-2.bfmap" in robot.trigger("save_map").message
    robot.play(later(room[20:40], 20))
    assert miss_m(poses, room, 39) < 0.02


def test_a_bag_that_loops_under_sim_time(start: Start, room: Clip) -> None:
    robot = start({"use_sim_time": True})
    poses = robot.listen(PoseWithCovarianceStamped, "/bundleflow/pose")
    robot.wait_for_words("nobody publishes /clock")
    for _ in range(2):
        del poses[:]
        robot.play(
            room[:45],
            also=lambda frame: robot.publish(
                "/clock", Clock(clock=header(frame.stamp_s.ns, "").stamp)
            ),
        )
        assert len(poses) > 30 and miss_m(poses, room, 44) < 0.02
    assert "time has jumped back" in robot.log and longest_step_m(robot) < 0.1
    robot.wait_for(
        lambda: (
            nanoseconds(robot.heard["diagnostics"][-1].header.stamp) == room.frames[44].stamp_s.ns
        )
    )


def test_malformed_messages_are_left_out(start: Start, room: Clip) -> None:
    robot = start()
    robot.play(room[:10])
    for spoil, words in [
        (
            lambda own: setattr(own["/color/image"], "data", array("B", [1, 2])),
            "2 bytes in rows of 960",
        ),
        (lambda own: setattr(own["/depth/image"], "encoding", "rgb8"), "is a picture, not depth"),
        (lambda own: setattr(own["/color/image"], "width", 4_000_000_000), "claims 4000000000x240"),
    ]:
        messages = robot.messages(room, room.frames[10])
        spoil(messages)
        for topic, message in messages.items():
            robot.publish(topic, message)
        robot.wait_for_words(words)
    robot.publisher(Image, "/color/image").publish(b"\x00\x01\x00\x00no image")
    robot.publish("/color/image", image(2**60, "colour_optical", room.frames[0].rgb, "rgb8"))
    robot.publish("/color/camera_info", CameraInfo())
    robot.publish("/tf", TFMessage(transforms=[]))
    wheels, imu = Odometry(), Imu()
    wheels.pose.pose.orientation.w = imu.angular_velocity.x = float("nan")
    robot.play(
        room[10:50],
        also=lambda _: (robot.publish("/wheel_odometry", wheels), robot.publish("/imu", imu)),
    )
    assert nanoseconds(robot.odometry[-1].header.stamp) == room.frames[49].stamp_s.ns
    assert miss_m(robot.odometry, room, 49) < 0.05


def test_silence_is_blamed_on_the_name_the_type_or_the_qos(start: Start, room: Clip) -> None:
    robot = start({"reliability": "reliable"}, best_effort=True)
    robot.node.create_publisher(Image, "/camera/color/image_raw", 1)
    robot.wait_for_words(
        "/color/image is silent: nobody publishes it", "remap it to one of /camera/color/image_raw"
    )
    robot.node.create_publisher(CompressedImage, "/depth/image", 1)
    robot.wait_for_words("/depth/image is silent", "publishes sensor_msgs/msg/CompressedImage")
    robot.publisher(Image, "/color/image", is_matched=False)
    robot.wait_for_words(
        "/color/image is silent: the QoS of robot does not match", "set `reliability` to auto"
    )


def test_images_that_go_missing_are_noticed(start: Start, room: Clip) -> None:
    robot = start()
    lens = robot.messages(room, room.frames[0])["/color/camera_info"]
    robot.play(
        room[:90:3], also=lambda _: [robot.publish("/color/camera_info", lens) for _ in range(2)]
    )
    robot.wait_for_words("/color/image has far fewer messages")


def test_silence_is_blamed_on_the_stamps_or_on_tf(start: Start, room: Clip) -> None:
    robot = start({"base_frame": "chassis"}, best_effort=True)
    robot.play(room[:10], late_s=7)
    for frame in room.frames[10:]:
        for topic, message in robot.messages(room, frame, late_s=7).items():
            robot.publish(topic, message)
        if "too far apart" in robot.log:
            break
        time.sleep(0.05)
    robot.wait_for_words("stamps are too far apart", "+6.")
    robot.play(room[:45])
    robot.wait_for_words("tf does not join the base `chassis`", "`colour_optical`")
    assert not robot.odometry


def test_compressed_images_and_a_lens_that_is_published_once(start: Start, room: Clip) -> None:
    robot = start(remap=("color/image:=/rgb/compressed", "depth/image:=/depth/compressedDepth"))
    robot.mount(room)

    def send(frames: list[Frame]) -> None:
        for frame in frames:
            depth_mm = np.rint(
                frame.depth * (1000 / room.calibration.depth_units_per_metre)
            ).astype(np.uint16)
            for topic, pixels, kind, stated in [
                ("/rgb/compressed", frame.rgb, "jpeg", "rgb8; jpeg compressed bgr8"),
                ("/depth/compressedDepth", depth_mm, "png", "16UC1; compressedDepth"),
            ]:
                file = io.BytesIO()
                PIL.Image.fromarray(pixels).save(file, kind)
                data = array("B", bytes(12 * (kind == "png")) + file.getvalue())
                robot.publish(
                    topic,
                    CompressedImage(
                        header=header(frame.stamp_s.ns, "colour_optical"), format=stated, data=data
                    ),
                )
            time.sleep(0.05)

    send(room.frames[:50])
    robot.wait_for_words("/color/camera_info is silent")
    once = robot.node.create_publisher(CameraInfo, "/color/camera_info", latched())
    once.publish(robot.messages(room, room.frames[0])["/color/camera_info"])
    send(room.frames[50:125])
    assert (
        len(robot.odometry) > 10 and robot.heard["diagnostics"][-1].status[1].message == "tracked"
    )
