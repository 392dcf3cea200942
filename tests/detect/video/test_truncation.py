import io
from fractions import Fraction

import av
import numpy as np
import pytest

import detect
from tests.image_datasets import LFS_POINTER, write_file

FRAME_RATE = 25
CONSTANT_RATE_TIMES_S = np.arange(20) / FRAME_RATE
# name: (muxer, video codec, audio codec, muxer options)
CONTAINERS = {
    "mkv": ("matroska", "libx264", "pcm_s16le", {}),
    "webm": ("webm", "libvpx", "libopus", {}),
    "flv": ("flv", "libx264", "aac", {}),
    "mp4": ("mp4", "libx264", "aac", {"movflags": "frag_keyframe+empty_moov"}),
    "mov": ("mov", "mpeg4", "aac", {"movflags": "frag_every_frame+empty_moov"}),
    "avi": ("avi", "mpeg4", "pcm_s16le", {}),
    "ts": ("mpegts", "libx264", "aac", {}),
    "wmv": ("asf", "wmv2", "aac", {}),
    "ogv": ("ogg", "libvpx", "libopus", {"page_duration": "100000"}),
}


class UnseekableBuffer(io.BytesIO):
    """Like a pipe, it keeps the muxer from writing sizes and a duration into the header."""

    def seekable(self):
        return False


def encode_video(name, times_s=CONSTANT_RATE_TIMES_S, audio_s=0, is_live=False, options=None):
    muxer, video_codec, audio_codec, default_options = CONTAINERS[name]
    buffer, rng = UnseekableBuffer() if is_live else io.BytesIO(), np.random.default_rng(0)
    options = dict(default_options if options is None else options)
    with av.open(buffer, "w", muxer, options=options) as container:
        video = container.add_stream(video_codec, FRAME_RATE, width=32, height=32)
        if audio_s:
            audio = container.add_stream(audio_codec, 8000, layout="mono")
            silence = np.zeros((1, 8000 * audio_s), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux(audio.encode(frame) + audio.encode())
        for time_s in times_s:
            pixels = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(time_s * FRAME_RATE), Fraction(1, FRAME_RATE)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return buffer.getvalue()


def read_video(path, encoded):
    with detect.Video(write_file(path, encoded)) as video:
        return len(list(video)), video.problems


@pytest.mark.parametrize(
    ("name", "is_live"),
    [*((name, False) for name in CONTAINERS), *((name, True) for name in ("mkv", "flv", "avi"))],
)
def test_truncation_is_reported_even_if_under_a_second_is_lost(tmp_path, name, is_live):
    encoded = encode_video(name, is_live=is_live)
    frame_count, problems = read_video(tmp_path / f"a.{name}", encoded[: len(encoded) * 3 // 4 + 1])
    assert 0 < frame_count < len(CONSTANT_RATE_TIMES_S)
    assert problems[-1].startswith("the file is truncated at 0.")


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize(
    "options",
    [
        {"audio_s": 4},
        {"audio_s": 4, "is_live": True},
        {"times_s": [0, 0.04, 0.08, 3, 3.04, 9]},
        {"times_s": CONSTANT_RATE_TIMES_S + 100},
    ],
    ids=["long_audio", "live", "variable_rate", "late_start"],
)
def test_complete_video_has_no_problems(tmp_path, name, options):
    frame_count, problems = read_video(tmp_path / f"a.{name}", encode_video(name, **options))
    assert (frame_count, problems) == (len(options.get("times_s", CONSTANT_RATE_TIMES_S)), [])


def test_zero_filled_download_is_reported_by_its_duration(tmp_path):
    encoded = encode_video("mkv", np.arange(100) / FRAME_RATE)
    _, problems = read_video(
        tmp_path / "a.mkv", encoded[: len(encoded) // 2].ljust(len(encoded), b"\0")
    )
    assert problems[-1].endswith("s of 4.0 s")


def test_trailer_after_a_complete_mp4_is_not_truncation(tmp_path):
    encoded = encode_video("mp4", options={}) + b"GPS log of a dashboard camera"
    assert read_video(tmp_path / "a.mp4", encoded) == (len(CONSTANT_RATE_TIMES_S), [])


def test_mp4_without_its_index_is_reported_as_truncated(tmp_path):
    encoded = encode_video("mp4", options={})
    with pytest.raises(detect.InputError, match="truncated before the end of its index"):
        read_video(tmp_path / "a.mp4", encoded[: len(encoded) // 2])


def test_lfs_pointer_in_place_of_a_video_is_reported(tmp_path):
    with pytest.raises(detect.InputError, match=r"a\.mp4: it is a Git LFS pointer"):
        read_video(tmp_path / "a.mp4", LFS_POINTER)
