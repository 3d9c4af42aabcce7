from setuptools import setup

NAME = "bundleflow_ros"

setup(
    name=NAME,
    version="0.1.0",
    description="RGB-D odometry and SLAM",
    license="MIT OR Apache-2.0",
    packages=[NAME],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", ["launch/realsense.launch.py"]),
        (f"share/{NAME}/rviz", ["rviz/bundleflow.rviz"]),
    ],
    entry_points={"console_scripts": [f"tracker = {NAME}.node:main"]},
)
