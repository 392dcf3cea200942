"""The timing rules that every controller obeys, and the protocols that set them."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from tsc.arrays import Array

_SAFE_MIN_GREEN_S = 5.0


@dataclass(frozen=True)
class Timing:
    """Timing rules, in seconds. The field names are a stored format.

    Attributes:
        decision_s: The interval between decisions.
        min_green_s: The minimum green of every phase.
        max_red_s: The maximum red of a link that has a call; 0 disables the limit.
        yellow_s: If positive, it replaces every yellow and clearance of the scenario.
        extension_s: The maximum red extension while vehicles are still in the junction.
        keeps_program_minimums: Whether a program's minDur, minimum walk and red-amber apply.
            None, as in a stored timing without this field, infers it from the other values.
    """

    decision_s: float
    min_green_s: float
    max_red_s: float = 120.0
    yellow_s: float = 0.0
    extension_s: float = 0.0
    keeps_program_minimums: bool | None = None

    def __post_init__(self) -> None:
        if self.keeps_program_minimums is None:
            is_safe = self.extension_s > 0 or self.min_green_s >= _SAFE_MIN_GREEN_S
            object.__setattr__(self, "keeps_program_minimums", is_safe and not self.yellow_s)


PROTOCOLS = {
    "safe": Timing(decision_s=5.0, min_green_s=_SAFE_MIN_GREEN_S, extension_s=5.0),
    # The paper's state omits the current phase, so every request must be applied.
    "paper": Timing(decision_s=5.0, min_green_s=2.0),
    "resco": Timing(decision_s=10.0, min_green_s=0.0, max_red_s=0.0, yellow_s=3.0),
}


def to_milliseconds(seconds: float) -> int:
    """Returns `seconds` rounded to integer milliseconds, the resolution of SUMO's clock."""
    return round(seconds * 1000)


def round_up_to_step_ms(seconds: float, step_ms: int) -> int:
    """Returns `seconds` in milliseconds, rounded up to a multiple of `step_ms`."""
    return step_ms * count_steps(seconds, step_ms).item()


def count_steps(durations_s: ArrayLike, step_ms: int) -> Int[Array, "..."]:
    """Returns the number of steps of `step_ms` that each duration needs, rounded up."""
    return np.ceil(np.rint(1000 * np.asarray(durations_s, float)) / step_ms).astype(int)


def compute_base_min_green_ms(timing: Timing, step_ms: int) -> int:
    """Returns `timing.min_green_s` rounded up to steps, and at least one step."""
    return max(round_up_to_step_ms(timing.min_green_s, step_ms), step_ms)
