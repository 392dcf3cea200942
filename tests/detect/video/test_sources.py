from pathlib import Path

from detect.video.sources import Camera, resolve_source


def test_integer_is_a_camera_index_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "1").touch()
    camera = Camera("/dev/video2", "v4l2")
    sources = [resolve_source(Path(name)) for name in ("camera:2", "2", "1")]
    assert sources == [camera, camera, Path("1")]
