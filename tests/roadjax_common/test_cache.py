from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

from roadjax_common.cache import compute_source_digest, load_or_compute_json


def test_concurrent_callers_compute_value_once(tmp_path):
    path, compute = tmp_path / "entries/key.json", count(7).__next__
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda _: load_or_compute_json(path, compute), range(4)))
    assert values == [7] * 4


def test_corrupt_entry_is_recomputed(tmp_path):
    (tmp_path / "key.json").write_text("[1, ")
    assert load_or_compute_json(tmp_path / "key.json", lambda: [1, 2], tuple[int, ...]) == (1, 2)


def test_source_digest_depends_on_nested_contents_but_not_on_file_names(tmp_path):
    (tmp_path / "formats").mkdir()
    (tmp_path / "__init__.py").touch()
    (tmp_path / "formats/first.py").write_text("x = 1")
    package = SimpleNamespace(__file__=tmp_path / "__init__.py")
    digest = compute_source_digest(package)
    path = (tmp_path / "formats/first.py").rename(tmp_path / "second.py")
    assert compute_source_digest(package) == digest
    path.write_text("x = 2")
    assert compute_source_digest(package) != digest
