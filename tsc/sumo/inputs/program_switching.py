"""Disables time-of-day program switching (SUMO's WAUTs), which would override a controller."""

import uuid
from pathlib import Path

from tsc.sumo.inputs.input_files import find_elements
from tsc.sumo.inputs.xml_stream import read_definitions, serialize_element, write_copy


def remove_program_switches(path: Path, signal_ids: set[str], scratch_directory: Path) -> Path:
    """Returns an additional file in which no WAUT switches any of `signal_ids`.

    That is `path` itself if it assigns no WAUT, and otherwise a copy in `scratch_directory`.
    """
    if not any(True for _ in find_elements([path], ["wautJunction"])):
        return path
    definitions = (
        serialize_element(definition)
        for definition in read_definitions(path)
        if definition.tag != "wautJunction" or definition.get("junctionID") not in signal_ids
    )
    return write_copy(path, scratch_directory / f"{uuid.uuid4().hex}.add.xml", definitions)
