"""A RealSense, the tracker and RViz. Without a robot, the camera's body is the base."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

CAMERA = "/camera/camera"
# Each is a parameter of the tracker, with its default and what it means.
ARGUMENTS = {
    "base_frame": ("camera_link", "The robot's base, to which tf must fix the camera"),
    "camera_model": ("D435", "The model, which chooses the preset of the settings"),
    "map_file": ("", "A saved map to begin in"),
    "save_map_file": ("", "Where the service save_map writes"),
}


def generate_launch_description() -> LaunchDescription:
    camera = Node(
        package="realsense2_camera",
        executable="realsense2_camera_node",
        namespace="camera",
        name="camera",
        # Depth is left unaligned, since the tracker registers it itself.
        parameters=[
            {
                "rgb_camera.color_profile": "640x480x30",
                "depth_module.depth_profile": "640x480x30",
                "rgb_camera.auto_exposure_priority": False,
                "enable_infra1": False,
                "enable_infra2": False,
                "enable_gyro": True,
                "enable_accel": True,
                "unite_imu_method": 2,
            }
        ],
    )
    texts = {name: ParameterValue(LaunchConfiguration(name), value_type=str) for name in ARGUMENTS}
    tracker = Node(
        package="bundleflow_ros",
        executable="tracker",
        output="screen",
        parameters=[texts],
        remappings=[
            ("color/image", f"{CAMERA}/color/image_raw"),
            ("color/camera_info", f"{CAMERA}/color/camera_info"),
            ("depth/image", f"{CAMERA}/depth/image_rect_raw"),
            ("depth/camera_info", f"{CAMERA}/depth/camera_info"),
            ("imu", f"{CAMERA}/imu"),
        ],
    )
    layout = Path(get_package_share_directory("bundleflow_ros"), "rviz/bundleflow.rviz")
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        arguments=["-d", str(layout)],
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    described = ARGUMENTS | {"rviz": ("true", "Whether to open RViz")}
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in described.items()
    ]
    return LaunchDescription([*arguments, camera, tracker, rviz])
