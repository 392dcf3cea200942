"""Adds split phases to netconvert's programs, so that controllers have more actions."""

from xml.etree.ElementTree import Element

import numpy as np
from more_itertools import map_reduce

from tsc.scenarios.xml_files import create_element

_SIGNAL_PROBABILITY = 0.3  # that an eligible signal is extended
_APPROACH_PROBABILITY = 0.6  # that an approach of an extended signal gets a split phase
_MAX_APPROACH_COUNT = 4  # of an eligible signal
_MAX_INTERVAL_COUNT = 8  # of an eligible signal's program
_GREEN_S = 10


def add_split_phases(rng: np.random.Generator, network: Element) -> None:
    """Appends single-approach phases to a random subset of the static programs, in place.

    A split phase protects the turns from a shared lane, which are otherwise permissive.

    Args:
        rng: The random number generator.
        network: The root element of a `.net.xml`.
    """
    links_by_signal = map_reduce(
        network.iterfind("connection[@tl]"), lambda link: link.attrib["tl"]
    )
    for program in network.iterfind("tlLogic[@type='static']"):
        link_indices_by_edge = map_reduce(
            links_by_signal[program.attrib["id"]],
            lambda link: link.attrib["from"],
            lambda link: int(link.attrib["linkIndex"]),
        )
        is_eligible = (
            len(link_indices_by_edge) <= _MAX_APPROACH_COUNT
            and len(program) <= _MAX_INTERVAL_COUNT
            and not any(edge_id.startswith(":") for edge_id in link_indices_by_edge)
        )
        if is_eligible and rng.random() < _SIGNAL_PROBABILITY:
            for link_indices in link_indices_by_edge.values():
                if rng.random() < _APPROACH_PROBABILITY:
                    _append_phase(program, link_indices)


def _append_phase(program: Element, link_indices: list[int]) -> None:
    """Appends a green and a yellow for `link_indices`. Other links keep any turn on red."""
    yellow = next(interval for interval in program if "y" in interval.attrib["state"])
    states = [interval.attrib["state"] for interval in program]
    red_state = ["s" if "s" in colors else "r" for colors in zip(*states, strict=True)]
    for color, duration_s in (("G", _GREEN_S), ("y", yellow.attrib["duration"])):
        state = "".join(color if i in link_indices else red for i, red in enumerate(red_state))
        program.append(create_element("phase", duration=duration_s, state=state))
