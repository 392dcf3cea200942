"""Checks a controller's signal states against those of the scenario's original program."""

from collections import defaultdict
from itertools import groupby, pairwise

import numpy as np

MIN_GREEN_S = 5
MIN_PEDESTRIAN_CLEARANCE_S = 5


def list_state_changes(states, step_s):
    """Returns (time_s, state) for each change in `states`, which has one entry per step."""
    runs = groupby(enumerate(states), lambda item: item[1])
    return [(round(next(run)[0] * step_s, 3), state) for state, run in runs]


def list_color_runs(changes, link):
    """Returns (color, duration_s, next color) for each complete run of one color at `link`."""
    runs = groupby(changes, lambda item: item[1][link].lower())
    starts = [(color, next(run)[0]) for color, run in runs]
    return [
        (color, round(end_s - start_s, 3), next_color)
        for (color, start_s), (next_color, end_s) in pairwise(starts[1:])
    ]


def generate_intergreens(changes, links):
    """Yields (ending link, starting link, intergreen_s, whether another phase ran in between)."""
    green_ends_s, phase_starts_s = {}, []
    for (_, old), (time_s, new) in pairwise(changes):
        green_ends_s |= {i: time_s for i in links if old[i] in "Gg" and new[i] not in "Gg"}
        for starting_link in (i for i in links if new[i] in "Gg" and old[i] not in "Gg"):
            for ending_link, end_s in green_ends_s.items():
                is_indirect = any(end_s <= s <= time_s - MIN_GREEN_S for s in phase_starts_s)
                yield ending_link, starting_link, round(time_s - end_s, 3), is_indirect
        if any(
            (before, after) == ("g", "G") or (before not in "Gg" and after in "Gg")
            for before, after in zip(old, new, strict=True)
        ):
            phase_starts_s.append(time_s)


def find_violations(program_changes, controller_changes, signal):
    """Yields a message for each conflicting state, and each short green, yellow or intergreen."""
    links = sorted({link.index for link in signal.links})
    crossings = {link.index for link in signal.links if link.is_crossing}

    def select_green_links(state):
        return {i for i in links if state[i] in "Gg"}

    program_greens = [select_green_links(interval.state) for interval in signal.program.stages]

    def are_compatible(link_set):
        return any(link_set <= green_links for green_links in program_greens)

    for time_s, state in controller_changes:
        if not are_compatible(select_green_links(state)):
            yield f"{state} at {time_s} s is in no interval of the program"
    for link in links:
        program_runs = list_color_runs(program_changes, link)
        yellow_s = max((run_s for color, run_s, _ in program_runs if color == "y"), default=0)
        for color, duration_s, next_color in list_color_runs(controller_changes, link):
            lacks_yellow = next_color != "y" and link not in crossings
            if color == "g" and (duration_s < MIN_GREEN_S or lacks_yellow):
                yield f"link {link} had {duration_s} s of green, and then {next_color}"
            if color == "y" and duration_s < yellow_s:
                yield f"link {link} had {duration_s} s of yellow, not {yellow_s}"
    program_intergreens_s = defaultdict(dict)
    for ending, starting, intergreen_s, is_indirect in generate_intergreens(program_changes, links):
        if not is_indirect and not are_compatible({ending, starting}):
            row_s = program_intergreens_s[ending]
            row_s[starting] = min(intergreen_s, row_s.get(starting, np.inf))
    for ending, starting, intergreen_s, _ in generate_intergreens(controller_changes, links):
        if ending != starting and not are_compatible({ending, starting}):
            row_s = program_intergreens_s[ending]
            min_s = row_s.get(starting, min(row_s.values(), default=0))
            if intergreen_s < max(min_s, MIN_PEDESTRIAN_CLEARANCE_S * (ending in crossings)):
                yield f"link {starting} started {intergreen_s} s after link {ending}, not {min_s}"
