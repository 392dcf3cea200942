"""Reads the text, JSON, numbers and class names of label files."""

import json
import math
import unicodedata
from pathlib import Path

import msgspec

from detect.errors import InputError
from roadjax_common.lfs import LFS_POINTER_CAUSE, is_lfs_pointer


class LabelFileError(InputError):
    """A label file cannot be read. `location` is its path, with the line number if known."""

    def __init__(self, location: object, cause: str) -> None:
        super().__init__(location, cause)
        self.location, self.cause = location, cause

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}"


def read_label_bytes(path: Path) -> bytes:
    """Returns the contents of `path`. Raises `LabelFileError` for a Git LFS pointer."""
    if is_lfs_pointer(contents := path.read_bytes()):
        raise LabelFileError(path, LFS_POINTER_CAUSE)
    return contents


def contains_keys(path: Path, *keys: bytes) -> bool:
    """Returns whether the file contains all ASCII `keys`.

    It matches UTF-16 text too, so that such a file gives an encoding error and is not skipped.
    """
    contents = path.read_bytes().replace(b"\0", b"")
    return all(key in contents for key in keys)


def read_text(path: Path) -> str:
    """Returns a UTF-8 file's text in Unicode NFC, without a byte order mark."""
    try:
        return unicodedata.normalize("NFC", read_label_bytes(path).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line_number = error.object[: error.start].count(b"\n") + 1
        cause = "the file is not UTF-8 text; save it as UTF-8"
        raise LabelFileError(f"{path}:{line_number}", cause) from None


def read_json[T](path: Path, schema: type[T], format_name: str) -> T:
    """Returns the JSON file as a `schema`. `format_name` is for the message of `LabelFileError`."""
    try:
        return msgspec.convert(json.loads(read_text(path)), schema, strict=False)
    except json.JSONDecodeError as error:
        cause = f"the file is not valid JSON: {error.msg}, in column {error.colno}"
        raise LabelFileError(f"{path}:{error.lineno}", cause) from None
    except msgspec.ValidationError as error:
        raise LabelFileError(path, f"the file is not in {format_name} format: {error}") from None


def parse_number(text: str) -> float:
    """Returns `text` as a finite float, or raises `ValueError`."""
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a number")


def normalize_class_name(name: str) -> str:
    """Returns `name` in Unicode NFC, without surrounding whitespace."""
    return unicodedata.normalize("NFC", name).strip()
