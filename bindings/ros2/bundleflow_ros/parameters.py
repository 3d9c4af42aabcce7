"""The node's own parameters, and every setting of the tracker as one more."""

import difflib
from typing import Any, NamedTuple

import bundleflow
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter


class Own(NamedTuple):
    default: bool | float | str
    description: str
    effect: str = "now"
    """When a change acts: `now`, at a `restart` of tracking that keeps the map, or `never`."""


OWN = {
    "backend": Own("auto", "auto, cpu, cuda or cuda:N", "never"),
    "camera_model": Own("", "A model such as D455, for its preset of the settings", "never"),
    "reliability": Own("auto", "best_effort, reliable, or auto for the images' own", "never"),
    "map_frame": Own("map", "The level frame of the map", "never"),
    "odom_frame": Own("odom", "The level frame that never jumps", "never"),
    "base_frame": Own(
        "base_link", "The frame that poses are of, fixed to the camera by tf", "restart"
    ),
    "publish_map_tf": Own(True, "Publish the transform from map to odom"),
    "publish_odom_tf": Own(True, "Publish odom to base. Without it, another node's is read"),
    "transform_tolerance_s": Own(0.1, "How far ahead the transform from map to odom is dated"),
    "depth_scale": Own(1000.0, "The steps of 16UC1 depth in a metre", "restart"),
    "max_skew_s": Own(0.05, "The most that the stamps of a frame's colour and depth may differ"),
    "map_file": Own("", "The map that is loaded at the start, and by load_map"),
    "localize_only": Own(False, "Leave a loaded map as it is", "restart"),
    "save_map_file": Own("", "Where save_map writes"),
    "save_map_on_exit": Own(False, "Write that file when the node ends, too"),
    "dense_map": Own(False, "Keep the dense map, for cloud and grid. On with a GPU", "restart"),
    "map_period_s": Own(1.0, "The time between messages of path, cloud and grid"),
    "grid_cell_m": Own(0.05, "The edge of a cell of the grid"),
    "grid_min_height_m": Own(0.1, "The lowest obstacle above the floor"),
    "grid_max_height_m": Own(1.5, "The highest obstacle above the floor"),
}
RANGES = {
    "depth_scale": (100, 100_000),
    "max_skew_s": (0, 1),
    "transform_tolerance_s": (0, 60),
    "map_period_s": (0.01, 3600),
    "grid_cell_m": (0.01, 10),
}


class Parameters:
    """Any thread may read them. A bad one is a `ValueError` at the start, and later refused."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._values: dict[str, Any] = {}
        self.revision = 0
        """It counts the changes that need a restart."""
        for name in ("backend", "camera_model"):
            self._declare(name, OWN[name].default)
        self.backend = bundleflow.Backend(self["backend"])
        defaults = {name: own.default for name, own in OWN.items()}
        defaults["dense_map"] = self.backend.name != "cpu"
        # The table `capture` chooses frames of a recording, which a node has no use for.
        settings = bundleflow.settings(camera=str(self["camera_model"]))
        defaults |= {key: own for key, own in settings.items() if not key.startswith("capture.")}
        for name, default in defaults.items():
            if name not in self._values:
                self._declare(name, default)
        _check(self._values)
        self._warn_of_unknown()
        node.add_on_set_parameters_callback(self._on_set)

    def __getitem__(self, name: str) -> Any:
        return self._values[name].lstrip("/") if name.endswith("_frame") else self._values[name]

    def settings(self) -> dict[str, Any]:
        return _settings(self._values)

    def _declare(self, name: str, default: object) -> None:
        own = OWN.get(name, Own("", "A setting, which `bundleflow config` explains"))
        # With a fixed type, 5 would be refused for 5.0.
        descriptor = ParameterDescriptor(
            description=own.description, dynamic_typing=True, read_only=own.effect == "never"
        )
        self._values[name] = self._node.declare_parameter(name, default, descriptor).value

    def _warn_of_unknown(self) -> None:
        for name in getattr(self._node, "_parameter_overrides", {}):
            if not self._node.has_parameter(name) and not name.startswith("qos_overrides."):
                like = difflib.get_close_matches(name, self._values, 1)
                advice = f"; did you mean `{like[0]}`?" if like else ""
                self._node.get_logger().warning(f"there is no parameter `{name}`{advice}")

    def _on_set(self, changes: list[Parameter]) -> SetParametersResult:
        values = self._values | {own.name: own.value for own in changes if own.name in self._values}
        try:
            _check(values)
        except ValueError as error:
            return SetParametersResult(successful=False, reason=str(error))
        changed = (name for name, value in values.items() if value != self._values[name])
        self.revision += any(name not in OWN or OWN[name].effect == "restart" for name in changed)
        self._values = values
        return SetParametersResult(successful=True)


def _settings(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in OWN}


def _check(values: dict[str, Any]) -> None:
    for name, own in OWN.items():
        value, (least, most) = values[name], RANGES.get(name, (-100, 100))
        if not isinstance(own.default, float):
            if type(value) is not type(own.default):
                kind = "text" if isinstance(own.default, str) else "true or false"
                raise ValueError(f"`{name}` must be {kind}, not {value!r}")
        elif type(value) not in (int, float):
            raise ValueError(f"`{name}` must be a number, not {value!r}")
        elif not least <= value <= most:
            raise ValueError(f"`{name}` is {value}, but must be from {least} to {most}")
    if values["reliability"] not in ("auto", "best_effort", "reliable"):
        raise ValueError("`reliability` must be auto, best_effort or reliable")
    frames = {values[name].lstrip("/") for name in ("map_frame", "odom_frame", "base_frame")}
    if len(frames - {""}) < 3:
        raise ValueError("`map_frame`, `odom_frame` and `base_frame` must be three different names")
    if values["grid_min_height_m"] >= values["grid_max_height_m"]:
        raise ValueError("`grid_min_height_m` must be under `grid_max_height_m`")
    try:
        bundleflow.settings(_settings(values))
    except TypeError as error:
        raise ValueError(str(error)) from error
