"""Streams a scenario's XML files, in any encoding and with or without gzip."""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

from lxml import etree

from tsc.errors import InputError
from tsc.sumo.runtime.paths import resolve_output

Element = Any  # an lxml element; lxml has no type annotations

# By tag, the attribute that names an input file, and the one that names an output file.
_INPUT_ATTRIBUTES = {
    "include": "href",
    **dict.fromkeys(("variableSpeedSign", "rerouter", "calibrator"), "file"),
    **dict.fromkeys(("edgeData", "laneData"), "edgesFile"),
}
_DETECTOR_TAGS = (
    *("inductionLoop", "e1Detector", "laneAreaDetector", "e2Detector"),
    *("entryExitDetector", "e3Detector", "instantInductionLoop"),
    *("edgeData", "laneData", "routeProbe", "vTypeProbe"),
)
_OUTPUT_ATTRIBUTES = {
    "calibrator": "output",
    "timedEvent": "dest",
    **dict.fromkeys(_DETECTOR_TAGS, "file"),
}
_FILE_TAGS = frozenset({*_INPUT_ATTRIBUTES, *_OUTPUT_ATTRIBUTES, "param"})
DEVICE_OUTPUTS = ("device.ssm.file", "device.toc.file")  # both options and <param> keys
# Declarations in 8-bit files that SUMO accepts and libxml2 does not, and the encoding they imply.
_DECLARED_ENCODINGS = {
    b"utf-16": "utf-8",
    b"latin-1": "iso-8859-1",
    b"windows-31j": "cp932",
    b"ms932": "cp932",
}
_DECLARATION_BYTES = 100
_CHUNK_BYTES = 1 << 16


def open_decompressed(path: Path) -> io.BufferedReader | gzip.GzipFile:
    """Opens a file for binary reading, and decompresses it if it has a gzip header."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return gzip.GzipFile(path) if is_gzip else path.open("rb")


def _get_encoding_override(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32le" if head.startswith(codecs.BOM_UTF32_LE) else "utf-32be"
    declaration = head.lower().partition(b"?>")[0] if head.startswith(b"<?xml") else b""
    return next(
        (actual for name, actual in _DECLARED_ENCODINGS.items() if name in declaration), None
    )


def _reject_dtd(path: Path, element: Element) -> None:
    """SUMO would expand a DTD's entities without limit, and read any file that they name."""
    document = element.getroottree().docinfo
    dtd = document.internalDTD
    if document.system_url or (dtd is not None and (dtd.entities() or dtd.elements())):
        raise InputError(f"{path} has a DTD, whose XML entities are not expanded; remove it")


def _is_container(root: Element) -> bool:
    """False for a root such as <tlLogic> or <interval>, which is itself a definition."""
    return "id" not in root.attrib and "begin" not in root.attrib


@contextlib.contextmanager
def _open_xml(path: Path) -> Generator[tuple[io.BufferedIOBase, dict[str, Any]]]:
    """Yields the file and the options of its parser. A parse error becomes an InputError."""
    try:
        with open_decompressed(path) as file:
            encoding = _get_encoding_override(file.read(_DECLARATION_BYTES))
            file.seek(0)
            yield file, {"encoding": encoding, "resolve_entities": False, "remove_pis": True}
    except etree.XMLSyntaxError as error:
        reason = " ".join(error.msg.split())
        raise InputError(
            f"{path} is not well-formed XML ({reason}); check its syntax and declared encoding"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}); replace it") from None


def _read_root(path: Path) -> Element:
    """Returns the root element, with an incomplete subtree."""
    with _open_xml(path) as (file, options):
        _, root = next(etree.iterparse(file, ("start",), **options))
    _reject_dtd(path, root)
    return root


def parse_nodes(path: Path, keep_comments: bool = False) -> Iterator[Element]:
    """Yields each child of the root with its subtree, or the root if it is itself a definition.

    Yielded nodes are detached as the parser advances, which bounds memory. `keep_comments` also
    yields the comments around the root.
    """
    header = _read_root(path)
    for node in _pull_nodes(path, header, keep_comments):
        if None in header.nsmap:  # SUMO ignores a default namespace
            for element in node.iter("*"):
                element.tag = etree.QName(element).localname
        yield node


def _pull_nodes(path: Path, header: Element, keep_comments: bool) -> Iterator[Element]:
    """Yields nodes from the partial tree, which is much faster than an event per element."""
    with _open_xml(path) as (file, options):
        parser = etree.XMLPullParser(
            ("start",), tag=header.tag, remove_comments=not keep_comments, **options
        )
        root, is_container = None, _is_container(header)
        while chunk := file.read(_CHUNK_BYTES):
            parser.feed(chunk)
            for _, element in parser.read_events():
                if root is None:
                    root = element
                    yield from reversed(list(root.itersiblings(preceding=True)))
            if root is not None and is_container:
                yield from root[:-1]  # the last child may be incomplete
                del root[:-1]
        root = parser.close()
        yield from root if is_container else [root]
        yield from root.itersiblings()


def get_output_attribute(element: Element) -> str | None:
    """Returns the name of the attribute in which `element` names an output file, if it does."""
    attribute = _OUTPUT_ATTRIBUTES.get(element.tag)
    if element.tag == "param":
        key, parent = element.get("key"), element.getparent()
        if key in DEVICE_OUTPUTS or (key == "file" and parent.tag == "tlLogic"):
            attribute = "value"
    return attribute if attribute and attribute in element.attrib else None


def read_definitions(path: Path, include_stack: tuple[Path, ...] = ()) -> Iterator[Element]:
    """Yields a file's top-level elements, with includes expanded and file names made absolute.

    Args:
        path: A network, route or additional file.
        include_stack: The resolved paths of the files through which `path` is included.
    """
    if path.resolve() in include_stack:
        raise InputError(f"{path} includes itself; remove that include")
    include_stack = (*include_stack, path.resolve())
    for definition in parse_nodes(path):
        has_include = False
        for element in definition.iter():
            if element.tag not in _FILE_TAGS:
                continue
            if (attribute := _INPUT_ATTRIBUTES.get(element.tag)) and element.get(attribute):
                element.set(attribute, str(path.parent / element.get(attribute)))
            if attribute := get_output_attribute(element):
                element.set(attribute, resolve_output(element.get(attribute), path.parent))
            has_include |= element.tag == "include"
        yield from _expand_includes(definition, include_stack) if has_include else [definition]


def _expand_includes(definition: Element, include_stack: tuple[Path, ...]) -> Iterator[Element]:
    for include in list(definition.iter("include")):
        if not (path := Path(include.get("href", ""))).is_file():
            # SUMO would skip the file without an error.
            raise InputError(
                f"{include_stack[-1]} includes {path}, which is not a file; correct href"
            )
        if include is definition:
            yield from read_definitions(path, include_stack)
            return
        for included in read_definitions(path, include_stack):
            include.addprevious(etree.fromstring(serialize_element(included)))
        include.getparent().remove(include)
    yield definition


def serialize_element(element: Element) -> bytes:
    """Returns `element` and its subtree as UTF-8, without the text that follows it."""
    return etree.tostring(element, encoding="utf-8", with_tail=False)


def write_copy(source: Path, destination: Path, definitions: Iterable[bytes]) -> Path:
    """Writes serialized `definitions` in UTF-8, under the root element of `source`."""
    root = _read_root(source)
    tag = etree.QName(root).localname
    copy = etree.Element(tag, root.attrib) if _is_container(root) else etree.Element("routes")
    copy.text = "\n"
    start_tag, _, end_tag = serialize_element(copy).rpartition(b"\n")
    with destination.open("wb") as file:
        file.write(start_tag)
        file.writelines(b"\n" + definition for definition in definitions)
        file.write(end_tag)
    return destination
