"""Identifies the code that trains a run, and describes how two versions of it differ."""

import hashlib
import json
import subprocess
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

_SOURCE_ROOT = Path(__file__).parents[2]
# The files that can affect a run of {task}. A config file cannot, because the run stores the
# resolved settings. The code for sweeps and reports cannot either.
_SOURCE_PATTERNS = (
    *("{task}/**/*.py", "{task}/**/*.npz", "roadjax_common/**/*.py"),
    *("launch/*.py", "launch/cli/**/*.py", "launch/runs/**/*.py", "launch/tasks/{task}/**/*.py"),
)
_EXCLUDED_PREFIXES = ("launch/runs/sweep_directory.py", "launch/tasks/{task}/report")
_MAX_LISTED_FILES = 3


@dataclass(frozen=True)
class CodeVersion:
    """An entry of `code` in `config.json`. Runs of early releases have no `digest` or `files`."""

    release: str
    commit: str | None
    digest: str = ""  # of `files`
    files: dict[str, str] = field(default_factory=dict)  # digest by package-relative path

    @property
    def label(self) -> str:
        commit = f", commit {self.commit[:10]}" if self.commit else ""
        dirty = "-dirty" if self.commit and self.commit.endswith("-dirty") else ""
        source = f", source {self.digest[:10]}" if self.digest else ""
        return f"roadjax {self.release}{commit}{dirty}{source}"


def read_current_code(task_name: str) -> CodeVersion:
    """Returns the release, the commit, and digests of the files that can affect `task_name`.

    It reads the files on disk. They can be edited after import, so call it early, and only once.
    """
    patterns = (pattern.format(task=task_name) for pattern in _SOURCE_PATTERNS)
    excluded_prefixes = tuple(prefix.format(task=task_name) for prefix in _EXCLUDED_PREFIXES)
    files = {}
    for path in sorted(path for pattern in patterns for path in _SOURCE_ROOT.glob(pattern)):
        name = path.relative_to(_SOURCE_ROOT).as_posix()
        # An editor's lock or backup file has a stem that is not an identifier.
        if path.stem.isidentifier() and not name.startswith(excluded_prefixes):
            files[name] = _compute_digest(path.read_bytes())
    digest = _compute_digest(json.dumps(files).encode())
    return CodeVersion(metadata.version("roadjax"), _read_commit(), digest, files)


def describe_code_change(old: CodeVersion, new: CodeVersion, directory: str = "") -> str | None:
    """Returns what differs, as a noun phrase, or None if no file under `directory` does."""
    differences = old.files.items() ^ new.files.items()
    names = sorted({name for name, _ in differences if name.startswith(directory)})
    has_digests = old.digest and new.digest
    if old == new or (has_digests and not names):
        return None
    if old.release != new.release or not has_digests:
        return f"the release ({old.label}; then {new.label})"
    kind = "pretrained weights" if all(name.endswith(".npz") for name in names) else "code"
    omitted_count = len(names) - _MAX_LISTED_FILES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return f"the {kind} ({', '.join(names[:_MAX_LISTED_FILES])}{suffix})"


def _compute_digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


def _read_commit() -> str | None:
    """Returns the commit of a git installation or a checkout, or None for a wheel."""
    if source := getattr(metadata.distribution("roadjax").origin, "vcs_info", None):
        return source.commit_id
    command = ["git", f"--git-dir={_SOURCE_ROOT / '.git'}", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(
            [*command, "--abbrev=40"], cwd=_SOURCE_ROOT, text=True, stderr=subprocess.DEVNULL
        ).strip()
    except OSError, subprocess.CalledProcessError:
        return None
