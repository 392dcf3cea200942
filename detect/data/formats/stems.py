"""Matches file stems that a labeling tool has escaped or prefixed to the original stems."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from more_itertools import map_reduce

from detect.data.files import IMAGE_SUFFIXES, fold_name

_DIRECTORY_OR_URL = re.compile(r".*(?:[/\\]|\?d=)")
_IMAGE_SUFFIX = re.compile(rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?:\?.*)?$")
_DATE = r"(?:19|20)\d\d[01]\d[0-3]\d"
_UPLOAD_PREFIX = re.compile(rf"^(?!{_DATE})[0-9a-f]{{8}}(?:-|__)")


def _unescape_stem(stem: str) -> str:
    """Decodes percent escapes, then drops any directory and image suffix inside the stem."""
    # An image whose name has escapes gets a label name that is escaped twice.
    decoded = unquote(unquote(stem, errors="surrogateescape"), errors="surrogateescape")
    return _IMAGE_SUFFIX.sub("", _DIRECTORY_OR_URL.sub("", fold_name(decoded)))


def _unescape_form_stem(stem: str) -> str:
    return _unescape_stem(stem.replace("+", " "))


def _sanitize_stem(stem: str) -> str:
    """Label Studio stores an upload with `_` for spaces, and without other punctuation."""
    return re.sub(r"[^-\w.]", "", _unescape_stem(stem).strip().replace(" ", "_"))


def _strip_upload_prefix(stem: str) -> str | None:
    original_stem, prefix_count = _UPLOAD_PREFIX.subn("", _sanitize_stem(stem))
    return original_stem if prefix_count else None


# (key of a file's stem, key of a reference's stem), strictest first. The prefix is stripped from
# one side only, because two different prefixes identify two different uploads.
_KEY_FUNCTIONS = (
    (fold_name, fold_name),
    (_unescape_stem, _unescape_stem),
    (_unescape_form_stem, _unescape_form_stem),
    (_strip_upload_prefix, _sanitize_stem),
    (_sanitize_stem, _strip_upload_prefix),
)


class StemIndex:
    """Looks up `paths` by stem, under rules that range from literal to lenient.

    A path that one of `reference_stems` matches under some rule is hidden from all later rules,
    so that a lenient match never takes another reference's file.
    """

    def __init__(self, paths: Iterable[Path], reference_stems: Iterable[str]) -> None:
        unmatched_paths, reference_stems = list(paths), set(reference_stems)
        self._paths_by_key: list[dict] = []
        for file_key, reference_key in _KEY_FUNCTIONS:
            paths_by_key = map_reduce(unmatched_paths, lambda path, key=file_key: key(path.stem))
            paths_by_key.pop(None, None)
            self._paths_by_key.append(paths_by_key)
            if unmatched_paths:
                keys = map(reference_key, reference_stems)
                matched_paths = {path for key in keys for path in paths_by_key.get(key, ())}
                unmatched_paths = [path for path in unmatched_paths if path not in matched_paths]

    def find_paths(self, stem: str) -> Iterator[list[Path]]:
        """Yields the paths that match `stem` under each rule, strictest first."""
        for (_, reference_key), paths_by_key in zip(
            _KEY_FUNCTIONS, self._paths_by_key, strict=True
        ):
            yield paths_by_key.get(reference_key(stem), [])
