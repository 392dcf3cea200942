"""Searches and hashes a scenario's input files, including the files that they include."""

import contextlib
import hashlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from lxml import etree

from tsc.errors import InputError
from tsc.sumo.inputs.xml_stream import Element, open_decompressed, parse_nodes, read_definitions

_INCLUDE_TAG = b"include"
_CHUNK_BYTES = 1 << 20


def find_elements(paths: Iterable[Path], tags: Collection[str]) -> Iterator[Element]:
    """Yields the elements with one of `tags`, at any depth and in included files too."""
    for path in paths:
        for definition in read_definitions(path):
            yield from (element for element in definition.iter() if element.tag in tags)


def compute_files_digest(paths: Iterable[Path]) -> str:
    """Returns a SHA-256 digest of each decompressed file, followed by the files it includes."""
    return hashlib.sha256(b"".join(_hash_files(paths, ()))).hexdigest()


def _hash_files(paths: Iterable[Path], include_stack: tuple[Path, ...]) -> Iterator[bytes]:
    for path in paths:
        if path.is_file() and path.resolve() not in include_stack:
            digest, may_include = _scan_file(path)
            yield digest
            if may_include:
                yield from _hash_files(_find_includes(path), (*include_stack, path.resolve()))


def _scan_file(path: Path) -> tuple[bytes, bool]:
    """Returns the file's digest, and whether it contains _INCLUDE_TAG and so must be parsed."""
    hasher, may_include, window = hashlib.sha256(), False, b""
    with open_decompressed(path) as file:
        while chunk := file.read(_CHUNK_BYTES):
            hasher.update(chunk)
            # Removing the null bytes turns ASCII text in UTF-16 or UTF-32 into ASCII.
            window = window[-len(_INCLUDE_TAG) :] + chunk.replace(b"\0", b"")
            may_include |= _INCLUDE_TAG in window
    return hasher.digest(), may_include


def _find_includes(path: Path) -> Iterator[Path]:
    """Also yields commented-out includes, since the digests in stored runs cover them."""
    with contextlib.suppress(InputError):  # the target of such an include may be malformed
        top_level_nodes = parse_nodes(path, keep_comments=True)
        for node in (node for subtree in top_level_nodes for node in subtree.iter()):
            if node.tag == "include":
                yield path.parent / node.get("href", "")
            elif node.tag is etree.Comment and "<include" in node.text:
                parser = etree.XMLParser(recover=True, resolve_entities=False)
                includes = etree.fromstring(f"<a>{node.text}</a>", parser).iter("include")
                yield from (path.parent / include.get("href", "") for include in includes)
