"""SUMO signal programs, and the phases that a controller can choose from them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

GREEN = frozenset("Gg")
YELLOW = frozenset("yY")
UNSIGNALIZED = frozenset("soO")  # stop, then go; signal off, yield; signal off, priority
RIGHT_OF_WAY = {"s": 1, "o": 2, "g": 2, "O": 3, "G": 3}  # other colors have priority 0
RED_AMBER = "u"  # shown just before green
DEFAULT_YELLOW_S = 3.0  # for a program that has no yellow
WALKING_SPEED_MPS = 1.2
_TRANSITION_COLORS = YELLOW | {RED_AMBER}


@dataclass(frozen=True)
class SignalInterval:
    """A `<phase>` element of a SUMO program. The field names are a stored format."""

    state: str  # one color character per link
    duration_s: float
    min_s: float
    max_s: float
    next: tuple[int, ...] = ()  # indices of its successors, if not the next interval in order
    has_min_duration: bool = False  # whether minDur is explicit; SUMO defaults it to the duration

    @property
    def declares_minimum(self) -> bool:
        """Whether the program sets `min_s`. A negative value refers to a SUMO condition."""
        is_fixed = self.min_s == self.duration_s >= self.max_s
        return self.min_s >= 0 and (self.has_min_duration or not is_fixed)

    @property
    def shortest_s(self) -> float:
        """The declared minimum, or else the duration."""
        return self.min_s if self.declares_minimum else self.duration_s

    @property
    def is_steady(self) -> bool:
        """Whether some link is green, and none is yellow or red-amber."""
        return not GREEN.isdisjoint(self.state) and _TRANSITION_COLORS.isdisjoint(self.state)

    def fix_duration(self, duration_s: float) -> SignalInterval:
        """Returns this interval with a constant duration and no declared minimum."""
        return replace(
            self, duration_s=duration_s, min_s=duration_s, max_s=duration_s, has_min_duration=False
        )


@dataclass(frozen=True)
class Program:
    """A cycle of intervals that SUMO runs. The field names are a stored format."""

    signal: str
    stages: tuple[SignalInterval, ...]
    offset_s: float  # the start time of a cycle
    actuated: bool

    @property
    def cycle_s(self) -> float:
        """The sum of the intervals' durations."""
        return sum(interval.duration_s for interval in self.stages)

    @cached_property
    def successors(self) -> dict[int, tuple[int, ...]]:
        """The successor indices of each interval that is reachable from the first, in order."""
        successors: dict[int, tuple[int, ...]] = {}
        stack = [0]
        while stack:
            if (i := stack.pop()) not in successors:
                successors[i] = self.stages[i].next or ((i + 1) % len(self.stages),)
                stack += successors[i]
        return dict(sorted(successors.items()))


def build_yellow_state(old_state: str, new_state: str) -> str:
    """Returns `old_state` with yellow on each link that is not green in `new_state`."""
    return "".join(
        "y" if old in GREEN and new not in GREEN else old
        for old, new in zip(old_state, new_state, strict=True)
    )


def get_priorities(state: str, link_indices: Collection[int]) -> tuple[int, ...]:
    """Returns the `RIGHT_OF_WAY` of each of the links in `state`."""
    return tuple(RIGHT_OF_WAY.get(state[i], 0) for i in link_indices)


def dominates(priorities: tuple[int, ...], other_priorities: tuple[int, ...]) -> bool:
    """Returns whether every link has at least the priority that it has in `other_priorities`."""
    return all(a >= b for a, b in zip(priorities, other_priorities, strict=True))


def extract_phases(program: Program, link_indices: Collection[int]) -> tuple[str, ...]:
    """Returns the program's steady states that no other dominates on `link_indices`.

    A dominated state is part of a transition, such as a pedestrian clearance.
    """
    intervals = [program.stages[i] for i in program.successors]
    states = [interval.state for interval in intervals if interval.is_steady]
    for interval in intervals:  # a link's only green may be concurrent with another's yellow
        green_indices = (i for i in link_indices if interval.state[i] in GREEN)
        if any(all(state[i] not in GREEN for state in states) for i in green_indices):
            states.append("".join("r" if c in _TRANSITION_COLORS else c for c in interval.state))
    return select_maximal_states(states, link_indices)


def select_maximal_states(states: Iterable[str], link_indices: Collection[int]) -> tuple[str, ...]:
    """Returns the distinct states that have a green and that no other dominates."""
    state_by_priorities: dict[tuple[int, ...], str] = {}
    for state in states:
        state_by_priorities.setdefault(get_priorities(state, link_indices), state)
    return tuple(
        state
        for priorities, state in state_by_priorities.items()
        if any(state[i] in GREEN for i in link_indices)
        and not any(dominates(p, priorities) for p in state_by_priorities if p != priorities)
    )
