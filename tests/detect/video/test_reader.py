from fractions import Fraction

import av
import numpy as np
import pytest

import detect
from detect.video.writer import open_video_writer
from tests.videos import write_video

IMAGE = np.full((48, 64, 3), 40, np.uint8)
IMAGE[:16, :16], IMAGE[:16, 48:] = (220, 30, 30), (30, 30, 220)
CONSTANT_RATE_TIMES_S = np.arange(50) / 25
VARIABLE_RATE_TIMES_S = np.cumsum([0, *[0.02] * 10, 0.5, *[0.1] * 10, 2, 0.04])


def read_video(path):
    with detect.Video(path) as video:
        return list(video), video.problems


def read_first_frame(path):
    return read_video(path)[0][0]


def write_static_video(path, times_s=CONSTANT_RATE_TIMES_S, **options):
    return write_video(path, [IMAGE] * len(times_s), times_s, **options)


def assert_frame_matches(frame, expected_image):
    assert np.shape(frame.image) == expected_image.shape
    assert abs(np.array(frame.image, int) - expected_image).mean() < 5


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("rotation_deg", [0, 90, 180, 270])
def test_display_matrix_is_applied(tmp_path, rotation_deg, is_mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(rotation_deg, hflip=is_mirrored)

    path = write_static_video(tmp_path / "a.MOV", configure_stream=set_rotation)
    expected_image = np.rot90(IMAGE, rotation_deg // 90)[:, :: -1 if is_mirrored else 1]
    assert_frame_matches(read_first_frame(path), expected_image)


def test_sample_aspect_ratio_is_applied(tmp_path):
    def set_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)

    path = write_static_video(tmp_path / "a.mp4", configure_stream=set_aspect_ratio)
    assert_frame_matches(read_first_frame(path), IMAGE.repeat(2, axis=1))


def test_10_bit_hdr_is_read_and_written(tmp_path):
    def set_hybrid_log_gamma(stream):
        codec = stream.cctx
        codec.pix_fmt, codec.color_trc, codec.color_primaries = "yuv420p10le", 18, 9

    path = write_static_video(tmp_path / "a.mov", configure_stream=set_hybrid_log_gamma)
    frame = read_first_frame(path)
    assert_frame_matches(frame, IMAGE)
    with open_video_writer(tmp_path / "b.mp4", Fraction(25)) as writer:
        writer.write_frame(frame)
    assert_frame_matches(read_first_frame(tmp_path / "b.mp4"), IMAGE)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.ts", "libx264"), ("a.webm", "libvpx-vp9")]
)
def test_variable_frame_rate_is_preserved_by_reading_and_writing(tmp_path, name, codec):
    times_s = VARIABLE_RATE_TIMES_S
    original_frames, problems = read_video(
        write_static_video(tmp_path / name, times_s, codec=codec)
    )
    with open_video_writer(tmp_path / "copy.mp4", Fraction(25)) as writer:
        for frame in original_frames:
            writer.write_frame(frame._replace(image=frame.image.crop((0, 0, 63, 47))))
    for frames in (original_frames, read_video(tmp_path / "copy.mp4")[0]):
        assert [frame.start_s for frame in frames] == pytest.approx(times_s, abs=1e-3)
        assert [frame.end_s for frame in frames[:-1]] == pytest.approx(times_s[1:], abs=1e-3)
    assert problems == []


@pytest.mark.parametrize("audio_s", [0.2, 6.0])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_audio_and_data_tracks_are_ignored(tmp_path, name, audio_s):
    path = write_static_video(tmp_path / name, audio_s=audio_s, has_data_track=name == "a.ts")
    frames, problems = read_video(path)
    assert (len(frames), problems) == (50, [])
    assert frames[-1].start_s - frames[0].start_s == pytest.approx(CONSTANT_RATE_TIMES_S[-1])


@pytest.mark.parametrize("name", ["a.h264", "a.ts"])
def test_times_are_extrapolated_over_missing_or_reset_timestamps(tmp_path, name):
    path = write_static_video(tmp_path / name)
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.start_s for frame in read_video(path)[0]] == pytest.approx(np.arange(100) / 25)


def test_truncated_file_yields_its_frames_and_a_problem(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(100, 48, 64, 3), dtype=np.uint8)
    complete_path = write_video(tmp_path / "complete.mp4", noise, np.arange(100) / 25)
    path = tmp_path / "a.mp4"
    with (
        av.open(complete_path) as source,
        av.open(path, "w", options={"movflags": "faststart"}) as target,
    ):
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.size):
            packet.stream = stream
            target.mux(packet)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, problems = read_video(path)
    assert 40 < len(frames) < 60
    assert "s of 4.0 s" in problems[-1]


def test_file_without_video_is_rejected(tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    with pytest.raises(detect.InputError, match=r"a\.mp4: the file is not an image or a video"):
        detect.Video(tmp_path / "a.mp4")
    with av.open(tmp_path / "a.wav", "w") as container:
        container.add_stream("pcm_s16le", 8000)
        container.start_encoding()
    with pytest.raises(detect.InputError, match="no video track"):
        detect.Video(tmp_path / "a.wav")
