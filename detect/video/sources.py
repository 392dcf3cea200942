"""Resolves a SOURCE argument to a video file or a camera."""

import re
from pathlib import Path
from typing import NamedTuple

from detect.errors import InputError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".3gp", ".gif", ".h264"),
)
_CAMERA_PATTERN = re.compile(r"(?:camera:|/dev/video)?(\d+)")


class Camera(NamedTuple):
    """A capture device, and the name of the FFmpeg input format that reads it."""

    device: str
    input_format: str = "v4l2"

    @classmethod
    def from_index(cls, index: int) -> Camera:
        """Returns the Video4Linux device with that index."""
        return cls(f"/dev/video{index}")

    def __str__(self) -> str:
        return self.device


def resolve_source(path: Path) -> Path | Camera:
    """Returns the file or camera that `path` denotes. Raises `InputError` if there is none.

    `camera:0`, `0` and `/dev/video0` denote camera 0, unless a regular file has that name.
    """
    if not path.is_file() and (match := _CAMERA_PATTERN.fullmatch(str(path))):
        return Camera.from_index(int(match[1]))
    if not path.exists():
        raise InputError(f"no image, directory or video at {path}; for a camera, give camera:0")
    return Camera(str(path)) if path.is_char_device() else path
