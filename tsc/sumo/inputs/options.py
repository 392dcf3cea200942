"""Reads a `.sumocfg`, and omits the options that would interfere with a controlled simulation."""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from tsc.errors import SimulationError
from tsc.sumo.inputs.xml_stream import parse_nodes
from tsc.sumo.runtime.installation import find_executable, parse_error_log
from tsc.sumo.runtime.paths import expand_variables

# The options in these sections exit without simulating, wait on a socket or operate the GUI.
_IGNORED_SECTIONS = ("configuration", "traci_server", "gui_only")
_VIEW_OPTIONS = ("gui-settings-file", "window-size", "window-pos", "disable-textures")
_IGNORED_OPTIONS = (
    *("help", "version", "print-options"),
    "xml-validation.net",  # may download a schema
    # These change the format of the messages and output files that are parsed.
    *("language", "aggregate-warnings", "log.timestamps", "log.processid"),
    *("output-prefix", "output-suffix", "output.format", "precision"),
    # TRIP_OUTPUT_OPTIONS replaces these.
    *("tripinfo-output", "personinfo-output", "statistic-output"),
)


class Option(NamedTuple):
    """An option of a `.sumocfg`."""

    name: str  # canonical, if the pinned SUMO defines the option
    value: str = ""
    section: str = ""
    is_file: bool = False


def _read_option_table() -> dict[str, Option]:
    """Returns the pinned SUMO's options, by each of their synonyms."""
    command = [find_executable("sumo"), "--save-template", "stdout"]
    process = subprocess.run(command, capture_output=True, check=False)
    if process.returncode:
        log = process.stderr.decode(errors="replace")
        raise parse_error_log(log) or SimulationError("sumo --save-template crashed")
    return {
        synonym: Option(option.tag, "", section.tag, option.get("type") == "FILE")
        for section in etree.fromstring(process.stdout).iterchildren("*")
        for option in section.iterchildren("*")
        for synonym in (option.tag, *option.get("synonymes", "").split())
    }


def read_options(sumocfg: Path, has_gui: bool) -> Iterator[Option]:
    """Yields the options to apply, at any depth. `has_gui` includes the GUI's view options."""
    table = _read_option_table()
    for element in (element for node in parse_nodes(sumocfg) for element in node.iter()):
        text = "" if len(element) else (element.text or "").strip()
        value = expand_variables(element.get("value") or element.get("v") or text)
        option = table.get(element.tag, Option(element.tag))._replace(value=value)
        is_ignored = option.section in _IGNORED_SECTIONS or option.name in _IGNORED_OPTIONS
        if value and (not is_ignored or (has_gui and option.name in _VIEW_OPTIONS)):
            yield option
