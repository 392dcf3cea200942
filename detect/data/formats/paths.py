"""Resolves the paths that label files contain, and infers splits from directory names."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from detect.data.formats.stems import StemIndex

_SPLIT_NAMES = r"(train)(?:ing|val)?|(val)(?:id|idation|idate)?|(test)(?:ing)?"
_EXACT_SPLIT_PATTERN = re.compile(rf"^(?:{_SPLIT_NAMES})\d*$")
_EMBEDDED_SPLIT_PATTERN = re.compile(rf"(?<![a-z])(?:{_SPLIT_NAMES})(?![a-z])")


def parse_split_name(*names: str, exact: bool = False) -> str | None:
    """Returns "train", "val" or "test" if one of `names` denotes that split, or else None.

    Args:
        names: File or directory names. An exact match, such as `valid` or `train2017`, has
            priority over an embedded one, such as `my_test`. Among equals, the last has priority.
        exact: Whether to ignore embedded matches.
    """
    patterns = [_EXACT_SPLIT_PATTERN] if exact else [_EXACT_SPLIT_PATTERN, _EMBEDDED_SPLIT_PATTERN]
    for pattern in patterns:
        for name in reversed(names):
            if match := pattern.search(name.lower()):
                return match[match.lastindex or 0]
    return None


def infer_split(path: Path, root: Path) -> str | None:
    """Returns the split that the directories between `root` and the file `path` denote, if any."""
    return parse_split_name(*path.relative_to(root, walk_up=True).parent.parts)


def parse_path(text: str) -> PurePosixPath:
    """Parses a path that was written on any operating system."""
    return PurePosixPath(text.replace("\\", "/"))


class FileIndex:
    """Resolves references to files, which may be stale or from another machine.

    Args:
        root: The dataset's directory, relative to which splits are inferred.
        paths: The files that a reference may resolve to.
        references: All the references that will be resolved. A file that one of them names
            literally is never matched to another one's escaped or prefixed name.
    """

    def __init__(self, root: Path, paths: Iterable[Path], references: Iterable[str]) -> None:
        self._split_by_path = {path: infer_split(path, root) for path in paths}
        self._split_names = set(self._split_by_path.values()) - {None}
        reference_stems = (parse_path(reference).stem for reference in references)
        self._stem_index = StemIndex(self._split_by_path, reference_stems)

    def __contains__(self, path: Path) -> bool:
        return path in self._split_by_path

    def find_file(
        self, reference: str, referrer: Path, split: str | None, fallback: str = ""
    ) -> Path | None:
        """Returns the best match among the files with the stem of `reference`, or None.

        Args:
            reference: The path to resolve.
            referrer: The file that contains or implies `reference`. Nearby files are preferred.
            split: The split of `referrer`, if it is known.
            fallback: A second reference, tried after the first under each rule of `StemIndex`.

        Raises:
            ValueError: If two files match equally well.
        """
        references = [parse_path(text) for text in (reference, fallback) if text]
        matches = (self._stem_index.find_paths(path.stem) for path in references)
        for rule_matches in zip(*matches, strict=True):
            for path, candidates in zip(references, rule_matches, strict=True):
                if candidates and (match := self._select_file(candidates, path, referrer, split)):
                    return match
        return None

    def _select_file(
        self, candidates: list[Path], reference: PurePosixPath, referrer: Path, split: str | None
    ) -> Path | None:
        explicit_split = parse_split_name(*reference.parent.parts[-2:], exact=True)
        split = explicit_split or parse_split_name(reference.parent.name) or split
        if explicit_split or split in self._split_names:
            # A file of the same name in another split is a different image.
            candidates = [path for path in candidates if self._split_by_path[path] in (split, None)]

        def score_match(path: Path) -> tuple:
            directories = zip(path.parent.parts[::-1], reference.parent.parts[::-1], strict=False)
            return (
                sum(actual == expected for actual, expected in directories),
                path.parent == referrer.parent,
                self._split_by_path[path] == split,
                len({*path.parent.parts} & {*referrer.parent.parts}),
                path.stem == reference.stem,
                path.name == reference.name,
            )

        ranked = sorted(candidates, key=score_match, reverse=True)
        if len(ranked) > 1 and score_match(ranked[0]) == score_match(ranked[1]):
            raise ValueError(f"the name matches both {ranked[0]} and {ranked[1]}; rename one")
        return ranked[0] if ranked else None
