"""Turns a `.sumocfg` into command-line options, with copies of the files that need changes.

A copy has its departures sorted and its outputs renamed. SUMO reads other files in place.
"""

import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from more_itertools import consume

from tsc.errors import InputError
from tsc.sumo.inputs import sorting
from tsc.sumo.inputs.demand import parse_time_s
from tsc.sumo.inputs.options import Option, read_options
from tsc.sumo.inputs.xml_stream import (
    DEVICE_OUTPUTS,
    Element,
    get_output_attribute,
    parse_nodes,
    read_definitions,
    serialize_element,
    write_copy,
)
from tsc.sumo.outputs.trips import OUTPUT_FILES
from tsc.sumo.runtime.paths import NULL_OUTPUT, resolve_output

# In the order of `Scenario.files_digest`.
XML_INPUTS = ("net-file", "additional-files", "route-files", "weight-files", "load-state")
# Any other option that names a file is an output.
_OTHER_INPUTS = (
    *("fcd-output.filter-edges.input-file", "device.ssm.filter-edges.input-file"),
    *("astar.all-distances", "astar.landmark-distances", "device.fcd-replay.files"),
    *("phemlight-path", "gui-settings-file"),
)
# Collected while a file is validated, so that it need not be parsed again.
_SIGNAL_TAGS = ("tlLogic", "wautJunction")


class StagedScenario(NamedTuple):
    """The options with which SUMO loads a scenario, and data collected from its files."""

    options: dict[str, str]
    source_files: dict[str, list[Path]]  # the original files, by option in XML_INPUTS
    additional_files: list[Path]  # the staged files that `options` refers to
    referenced_files: list[Path]  # the inputs of speed signs, rerouters and calibrators
    program_elements: list[Element]  # every <tlLogic>, in the order that SUMO loads them
    has_program_switches: bool  # whether an additional file has a <wautJunction>


def stage_scenario(sumocfg: Path, has_gui: bool, scratch_directory: Path) -> StagedScenario:
    """Validates a scenario's files, and returns the options with which SUMO must load them.

    Args:
        sumocfg: The scenario's configuration file.
        has_gui: Whether to include the options of sumo-gui's view.
        scratch_directory: Receives the modified copies, so it must outlive the episodes.
    """
    options = list(read_options(sumocfg, has_gui))
    values = {option.name: option.value for option in options}
    if "phemlight-path" not in values:  # its default is relative to the .sumocfg
        options.append(Option("phemlight-path", "PHEMlight", is_file=True))
    begin_s = parse_time_s(values.get("begin", "0"))
    stager = _Stager(Path(tempfile.mkdtemp(dir=scratch_directory)), begin_s)
    source_files: dict[str, list[Path]] = {name: [] for name in XML_INPUTS}
    staged_files, staged_options = dict(source_files), {}
    for name, value, _, is_file in options:
        if name in staged_options:
            raise InputError(f"{sumocfg} sets {name} twice; remove one")
        if is_file or name in DEVICE_OUTPUTS:
            names = [unquote(part.strip()) for part in value.split(",") if part.strip()]
            if name not in XML_INPUTS + _OTHER_INPUTS:
                names = [stager.rename_output(resolve_output(n, sumocfg.parent)) for n in names]
                if is_file and names == [NULL_OUTPUT]:
                    continue  # some options are prefixes, to which SUMO would append a suffix
            else:
                paths = [sumocfg.parent / part for part in names]
                if name in XML_INPUTS:
                    source_files[name] = paths
                    staged_files[name] = paths = [stager.stage_file(path, name) for path in paths]
                names = list(map(str, paths))
            value = ",".join(names)
        staged_options[name] = value
    additional_files = source_files["additional-files"]
    return StagedScenario(
        options=staged_options,
        source_files=source_files,
        additional_files=staged_files["additional-files"],
        referenced_files=list(stager.referenced_files),
        program_elements=stager.get_elements(
            source_files["net-file"] + additional_files, "tlLogic"
        ),
        has_program_switches=bool(stager.get_elements(additional_files, "wautJunction")),
    )


class _Stager:
    """Stages the files of one scenario in `directory`."""

    def __init__(self, directory: Path, begin_s: float) -> None:
        self.referenced_files: dict[Path, None] = {}  # an ordered set
        self._directory = directory
        self._begin_s = begin_s
        self._output_names: dict[str, str] = {}  # by the path that the scenario gives
        self._reserved_names = set(OUTPUT_FILES)
        self._output_count = 0
        self._signal_elements: dict[Path, list[Element]] = {}  # with _SIGNAL_TAGS, by source file

    def get_elements(self, paths: list[Path], tag: str) -> list[Element]:
        """Returns the elements with `tag`, one of _SIGNAL_TAGS, in files that have been staged."""
        elements = (element for path in paths for element in self._signal_elements.get(path, ()))
        return [element for element in elements if element.tag == tag]

    def rename_output(self, path: str) -> str:
        """Gives an output a unique base name, as `output-prefix` puts all in one directory."""
        if path == NULL_OUTPUT:
            return path
        if path not in self._output_names:
            name = Path(path).name.replace(":", "_")
            stem, dot, suffixes = name.partition(".")
            numbered_names = (f"{stem}_{number}{dot}{suffixes}" for number in count(2))
            while name in self._reserved_names:
                name = next(numbered_names)
            self._reserved_names.add(name)
            self._output_names[path] = name
        return str(self._directory / self._output_names[path])

    def stage_file(self, path: Path, option: str) -> Path:
        """Validates an input, and returns it or the copy that SUMO must load instead."""
        if not path.is_file():
            return path  # SUMO reports it
        previous_output_count = self._output_count
        definitions = self._read_staged_definitions(path)
        is_sorted = option != "route-files" or sorting.is_sorted(definitions, self._begin_s)
        consume(definitions)
        if is_sorted and self._output_count == previous_output_count:
            return path
        definitions = self._read_staged_definitions(path)
        if is_sorted:
            contents = map(serialize_element, definitions)
        else:
            contents = iter(sorting.sort_definitions(definitions, self._begin_s))
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        return write_copy(path, directory / path.name.removesuffix(".gz"), contents)

    def _read_staged_definitions(self, path: Path) -> Iterator[Element]:
        """Yields a file's definitions with outputs renamed, and collects its signal elements."""
        signal_elements = self._signal_elements[path] = []
        for definition in read_definitions(path):
            for child in definition.iter():
                if child.tag in _SIGNAL_TAGS:
                    signal_elements.append(child)
                if (name := get_output_attribute(child)) is not None:
                    child.set(name, self.rename_output(child.get(name)))
                    self._output_count += 1
            # Rerouters, speed signs and calibrators may name an XML file, which may have a DTD.
            may_reference_file = definition.tag in ("rerouter", "variableSpeedSign", "calibrator")
            if (
                may_reference_file
                and (referenced_path := Path(definition.get("file", ""))).is_file()
            ):
                consume(parse_nodes(referenced_path))
                self.referenced_files[referenced_path] = None
            yield definition
