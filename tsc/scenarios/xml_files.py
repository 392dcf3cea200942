"""Builds and writes the XML elements of SUMO's input files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tsc.network.programs import Program, SignalInterval


def create_element(tag: str, children: Iterable[Element] = (), **attributes: object) -> Element:
    """Returns an XML element. Attribute names lose a trailing underscore, as in `from_`."""
    element = Element(tag, {name.rstrip("_"): str(value) for name, value in attributes.items()})
    element.extend(list(children))
    return element


def create_program_element(program: Program, program_id: str) -> Element:
    """Returns the <tlLogic> element that defines `program` under SUMO's `programID`."""

    def create_phase_element(interval: SignalInterval) -> Element:
        attributes: dict = {"duration": interval.duration_s, "state": interval.state}
        if program.actuated:
            attributes |= {"minDur": interval.min_s, "maxDur": interval.max_s}
        if interval.next:
            attributes["next"] = " ".join(map(str, interval.next))
        return create_element("phase", **attributes)

    return create_element(
        "tlLogic",
        map(create_phase_element, program.stages),
        id=program.signal,
        type="actuated" if program.actuated else "static",
        programID=program_id,
        offset=program.offset_s,
    )


def write_xml(path: Path, root: Element) -> Path:
    """Indents `root` in place, writes it as UTF-8, and returns `path`."""
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
    return path


def write_sumocfg(path: Path, options: Mapping[str, object]) -> Path:
    """Writes a `.sumocfg` that sets SUMO's `options`, and returns `path`."""
    elements = (create_element(name, value=value) for name, value in options.items())
    return write_xml(path, create_element("configuration", elements))
