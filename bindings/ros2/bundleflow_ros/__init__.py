"""A ROS 2 node over the Python package `bundleflow`. `node.py` joins the parts."""
