"""Sharing a time limit among the steps that are still to come."""

import math
import time

# However late it is, a step that has begun gets long enough to say something.
_LEAST_SECONDS = 0.1
# Nobody minds an overrun as short as this.
_GRACE_SECONDS = 2.0


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._at = time.monotonic() + self._seconds

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._at

    @property
    def long_passed(self) -> bool:
        return time.monotonic() >= self._at + _GRACE_SECONDS

    def share(self, parts: float, *, reserved: float = 0.0) -> float | None:
        """The seconds for one of the equal parts still to do; None where there is no limit.

        The `reserved` fraction of the whole limit is granted even if earlier steps overran.
        """
        if self._seconds == math.inf:
            return None
        left = self._at - time.monotonic()
        return max(left / parts, reserved * self._seconds, _LEAST_SECONDS)
