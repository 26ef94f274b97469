"""A model's servers: which one a conversation gets, and which are passed over after a failure."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

from gateway.upstream.discovery import Discovery
from gateway.upstream.errors import UpstreamError
from gateway.upstream.reply import Upstream
from gateway.upstream.settings import Api
from toolkit.providers.failures import stated_wait
from toolkit.providers.health import LatestCalls

logger = logging.getLogger(__name__)

_COOLDOWN_STEPS = (5, 15, 60)
_LONGEST_COOLDOWN = 3600
_EVERYONE = None


@dataclass(slots=True)
class Cooldown:
    until: float
    failures: int
    cause: str

    @property
    def seconds_left(self) -> float:
        return max(self.until - time.monotonic(), 0)


@dataclass(slots=True, eq=False)
class Deployment:
    """One server of one model, as this worker has found it."""

    address: str
    """The base URL, without the password or query that it may have."""
    upstreams: Mapping[Api, Upstream]
    discovery: Discovery
    cooldowns: dict[str | None, Cooldown] = field(default_factory=dict)
    """By team. A failure that a request may have caused turns only its own team away."""
    openings: Counter[bytes] = field(default_factory=Counter)
    """The running requests, by their conversation's key."""
    latest: LatestCalls = field(default_factory=LatestCalls)

    def seconds_left(self, team: str | None = _EVERYONE) -> float:
        if not self.cooldowns:
            return 0
        own = (self.cooldowns.get(each) for each in (_EVERYONE, team))
        return max((each.seconds_left for each in own if each), default=0)

    def record_failure(self, error: UpstreamError, team: str) -> None:
        wait = stated_wait(error.headers)
        scope = _EVERYONE if wait is not None or error.is_unreachable else team
        before = self.cooldowns.get(scope)
        if before and before.seconds_left and wait is None:
            return  # requests that fail together count once
        failures = before.failures + 1 if before else 1
        if wait is None:
            wait = _COOLDOWN_STEPS[min(failures, len(_COOLDOWN_STEPS)) - 1]
        cause = _cause(error)
        self.cooldowns[scope] = Cooldown(time.monotonic() + min(wait, _LONGEST_COOLDOWN), failures, cause)
        if not (before and before.cause == cause):
            logger.warning("The model server %s %s. Any other is tried first for now.", self.address, cause)

    def record_success(self, team: str, began: float) -> None:
        """End the cooldowns that had run out when the request began. An older request proves nothing."""
        for scope in (_EVERYONE, team):
            if (cooldown := self.cooldowns.get(scope)) and cooldown.until <= began:
                del self.cooldowns[scope]


def _cause(error: UpstreamError) -> str:
    return "cannot be reached" if error.is_unreachable else f"failed with status {error.status}"


class DeploymentQueue:
    """The order in which one request tries a model's deployments."""

    def __init__(
        self, deployments: Sequence[Deployment], team: str, key: bytes = b"", *, is_new: bool = True
    ) -> None:
        """`key` is the same for all of a conversation's requests, of which the first `is_new`.

        Each worker and replica comes to the same order, and a deployment that leaves moves only its own.
        """
        self._team, self._key = team, key
        self._order = order = list(deployments)
        if len(order) > 1:
            order.sort(key=lambda each: blake2b(key + each.address.encode(), digest_size=8).digest())
            if is_new and any(key in each.openings for each in order):  # such as a batch of one prompt
                order.sort(key=lambda each: each.openings.total())
            order.sort(key=lambda each: each.seconds_left(team))

    @property
    def deployment(self) -> Deployment:
        return self._order[0]

    def __enter__(self) -> Deployment:
        """Count a request to the current deployment, and note at the block's end how it went."""
        deployment, self._began = self._order[0], time.monotonic()
        deployment.openings[self._key] = deployment.openings.get(self._key, 0) + 1
        return deployment

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        deployment = self._order[0]
        if left := deployment.openings.pop(self._key) - 1:
            deployment.openings[self._key] = left
        if error is None:
            deployment.latest.record_answer()
            if deployment.cooldowns:
                deployment.record_success(self._team, self._began)
        elif isinstance(error, UpstreamError):
            if not error.is_request_error:
                deployment.latest.record_failure(_cause(error))
            if error.is_outage:
                deployment.record_failure(error, self._team)

    def fail_over(self, error: UpstreamError) -> bool:
        """Move to the next deployment, if there is one that may do better. Returns whether there was."""
        if len(self._order) == 1 or not (error.is_outage or error.status in (401, 403, 404)):
            return False
        del self._order[0]
        self._order.sort(key=lambda each: each.seconds_left(self._team))
        return True
