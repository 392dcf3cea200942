"""Lists the files of a dataset directory, and normalizes file names for comparison."""

import os
import unicodedata
from pathlib import Path

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".avif", ".tif", ".tiff")
# A subdirectory that contains one of these was written by roadjax, and is not input data.
_OUTPUT_FILE_NAMES = {"detections.jsonl", "detector.json", "inspection.json"}


def find_files(directory: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """Returns the sorted paths of the matching files under `directory`.

    Follows symbolic links. Skips hidden files, archive metadata and roadjax's output directories.

    Args:
        directory: Root of the recursive search.
        suffixes: Lowercase endings of the file names to match, case-insensitively.
    """
    paths, visited_directories = [], set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        if parent != str(directory) and _OUTPUT_FILE_NAMES.intersection(file_names):
            subdirectories.clear()
            continue
        visited_directories.add(os.path.realpath(parent))
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not name.startswith((".", "__MACOSX"))
            and str(Path(parent, name).resolve()) not in visited_directories
        )
        paths += [
            Path(parent, name)
            for name in file_names
            if name.lower().endswith(suffixes) and not name.startswith(".")
        ]
    return sorted(paths)


def fold_name(name: str) -> str:
    """Returns `name` case-folded and in Unicode NFC, for comparison across file systems."""
    return unicodedata.normalize("NFC", name).casefold()
