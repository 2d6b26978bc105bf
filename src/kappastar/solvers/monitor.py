"""What a long computation tells its caller along the way."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """The bracket so far. Its ends are estimates until the result says that they are proved."""

    stage: str
    iteration: int
    lower: float
    upper: float
    seconds: float
