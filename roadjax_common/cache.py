"""On-disk cache entries that concurrent processes compute once."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
from filelock import FileLock

from roadjax_common.files import publish_atomically


def ensure_cached(path: Path, create: Callable[[Path], object]) -> Path:
    """Returns `path`. If it does not exist, `create(temporary_path)` first writes its contents."""
    if not path.exists():
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with publish_atomically(path) as temporary_path:
                    create(temporary_path)
    return path


def load_or_compute_json(path: Path, compute: Callable[[], Any], value_type: Any = Any) -> Any:
    """Returns the `value_type` cached at `path`, from `compute()` if it is missing or corrupt."""

    def load_value() -> Any:
        ensure_cached(path, lambda target: target.write_bytes(msgspec.json.encode(compute())))
        return msgspec.json.decode(path.read_bytes(), type=value_type)

    try:
        return load_value()
    except msgspec.DecodeError:
        path.unlink(missing_ok=True)
        return load_value()


def compute_source_digest(*modules: ModuleType) -> str:
    """Returns a digest of the modules' source. A package includes all modules below it.

    File names are not part of the digest.
    """
    paths = set[Path]()
    for module in modules:
        path = Path(str(module.__file__))
        paths.update(path.parent.rglob("[!.]*.py") if path.stem == "__init__" else [path])
    digests = sorted(hashlib.sha256(path.read_bytes()).digest() for path in paths)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:24]
