import pytest

from roadjax_common.files import publish_atomically, write_atomically


def test_failed_write_keeps_previous_contents(tmp_path):
    path = tmp_path / "result.json"
    write_atomically(path, "previous")
    with pytest.raises(KeyboardInterrupt), publish_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("result.json", "previous")
    ]


def test_directory_left_by_killed_process_is_not_published(tmp_path):
    (tmp_path / ".roadjax-dataset").mkdir()
    (tmp_path / ".roadjax-dataset/stale").touch()
    with publish_atomically(tmp_path / "dataset") as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "shard").touch()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "dataset", tmp_path / "dataset/shard"]
