"""Recognizes the pointer files that a clone contains in place of files stored in Git LFS."""

from pathlib import Path

from roadjax_common.errors import UserError

LFS_POINTER_CAUSE = "it is a Git LFS pointer, not the file's contents; run `git lfs pull`"
_POINTER_PREFIX = b"version https://git-lfs.github.com/spec/"


def is_lfs_pointer(contents: bytes) -> bool:
    """Returns whether `contents` starts like a Git LFS pointer file."""
    return contents.startswith(_POINTER_PREFIX)


def reject_lfs_pointer(path: Path, error_type: type[UserError] = UserError) -> None:
    """Raises `error_type` if `path` is a regular file that contains a Git LFS pointer."""
    if path.is_file():
        with path.open("rb") as file:
            if is_lfs_pointer(file.read(len(_POINTER_PREFIX))):
                raise error_type(f"{path}: {LFS_POINTER_CAUSE}")
