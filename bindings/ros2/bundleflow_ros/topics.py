"""A subscription that can say why it is silent."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import bundleflow
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import (
    DurabilityPolicy,
    QoSCompatibility,
    QoSProfile,
    ReliabilityPolicy,
    qos_check_compatible,
)

SILENCE_S = 2.0


def latched(depth: int = 1) -> QoSProfile:
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def sensor(depth: int, *, is_reliable: bool) -> QoSProfile:
    policy = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
    return QoSProfile(depth=depth, reliability=policy)


class _NeverCalled(ReentrantCallbackGroup):  # type: ignore[misc]
    def can_execute(self, _entity: object) -> bool:
        return False


class Topic:
    """A message for which `take` raises a `ValueError` is counted, told of, and left out.

    The executor spends more on waking for a small message than we do on the message. So those of a topic
    that `is_polled` wait until `poll` is called.
    """

    def __init__(
        self,
        node: Node,
        kind: type,
        name: str,
        take: Callable[[Any], None],
        qos: QoSProfile,
        *,
        raw: bool = False,
        is_polled: bool = False,
    ) -> None:
        self._node, self._kind, self._take, self._qos = node, kind, take, qos
        options = {"raw": raw, "callback_group": _NeverCalled() if is_polled else None}
        self._subscribe = partial(node.create_subscription, kind, name, self._receive, **options)
        self._lock = threading.Lock()
        self._subscription = self._subscribe(qos)
        self.name: str = self._subscription.topic_name
        self.count = 0
        self.refused = 0
        self._arrived_s = time.monotonic()
        self._fault: str | None = None
        self._has_asked_for_latched = False

    def poll(self) -> None:
        """Any thread may call it."""
        subscription = self._subscription
        with self._lock, subscription.handle:
            while taken := subscription.handle.take_message(self._kind, subscription.raw):
                self._receive(taken[0])

    def _receive(self, message: Any) -> None:
        self.count += 1
        self._arrived_s = time.monotonic()
        try:
            self._take(message)
        except ValueError as error:
            self.refuse(error)
        except bundleflow.Error:
            # Tracking has failed, and the thread of its reports tells the cause.
            pass

    def refuse(self, error: ValueError) -> None:
        self.refused += 1
        self._fault = f"a message on {self.name} is left out: {error}"

    def take_fault(self) -> str | None:
        """Why a message was refused, if one was since the last call."""
        fault, self._fault = self._fault, None
        return fault

    def has_publisher(self) -> bool:
        return bool(self._node.count_publishers(self.name))

    def match_reliability(self) -> None:
        """Subscribes reliably while every publisher offers that."""
        offers = [
            own.qos_profile.reliability
            for own in self._node.get_publishers_info_by_topic(self.name)
        ]
        wanted = sensor(self._qos.depth, is_reliable=set(offers) == {ReliabilityPolicy.RELIABLE})
        if wanted.reliability != self._qos.reliability:
            self._node.destroy_subscription(self._subscription)
            self._qos, self._subscription = wanted, self._subscribe(wanted)

    def ask_for_latched(self) -> None:
        """A message that was published once, before we subscribed, needs a subscription of its own."""
        if self.count or self._has_asked_for_latched:
            return
        for publisher in self._node.get_publishers_info_by_topic(self.name):
            if publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL:
                self._subscribe(latched(), callback_group=None)
                self._has_asked_for_latched = True
                return

    def why_silent(self) -> str | None:
        """It is `None` while messages arrive."""
        silent_s = time.monotonic() - self._arrived_s
        if silent_s < SILENCE_S:
            return None
        return f"{self.name} {'has fallen' if self.count else 'is'} silent: {self._cause()}"

    def _cause(self) -> str:
        kind = f"{self._kind.__module__.split('.')[0]}/msg/{self._kind.__name__}"
        publishers = self._node.get_publishers_info_by_topic(self.name)
        if not publishers:
            topics = self._node.get_topic_names_and_types()
            alike = [
                name
                for name, kinds in topics
                if kind in kinds
                and self._node.count_publishers(name)
                and not self._node.count_subscribers(name)
                and not name.startswith(f"{self._node.get_fully_qualified_name()}/")
            ]
            advice = f"; remap it to one of {', '.join(alike[:8])}" if alike else ""
            return f"nobody publishes it{advice}"
        publisher = publishers[0]
        if publisher.topic_type != kind:
            return f"{publisher.node_name} publishes {publisher.topic_type}, but {kind} is needed"
        verdict, reason = qos_check_compatible(publisher.qos_profile, self._qos)
        if verdict == QoSCompatibility.ERROR:
            is_ours = self._qos.durability != DurabilityPolicy.TRANSIENT_LOCAL
            advice = (
                "set `reliability` to auto"
                if is_ours
                else "it must be reliable and transient local"
            )
            return (
                f"the QoS of {publisher.node_name} does not match ({reason.strip('; ')}); {advice}"
            )
        return f"{publisher.node_name} offers it with a matching QoS, but nothing arrives"
