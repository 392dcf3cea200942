import pytest

import detect


def find_pattern_events(pattern, frame_s=0.1, **settings):
    """`pattern` has one character per frame: a dot, or the class's score in tenths."""
    config = detect.default_config().events
    config.update(settings)
    scores = [{} if symbol == "." else {"phone": int(symbol) / 10} for symbol in pattern]
    moments = [detect.Moment(i * frame_s, (i + 1) * frame_s, s) for i, s in enumerate(scores)]
    return [pytest.approx(event[1:]) for event in detect.find_events(moments, config)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", []),
        ("..4466..", [(0.2, 0.6, 0.5)]),
        ("555", [(0.0, 0.3, 0.5)]),
        ("..55..", []),
        ("..44.66..", [(0.2, 0.7, 0.5)]),
        ("9..555..9", [(0.3, 0.6, 0.5)]),
        ("555.....555", [(0.0, 1.1, 0.5)]),
        ("555......777", [(0.0, 0.3, 0.5), (0.9, 1.2, 0.7)]),
        ("9..9..9..9..9..9", []),
    ],
)
def test_events_have_the_expected_interval_and_confidence(pattern, expected):
    assert find_pattern_events(pattern) == expected


@pytest.mark.parametrize("frame_s", [1 / 60, 1 / 5, 3.0])
def test_single_frame_neither_splits_nor_creates_an_event_at_any_rate(frame_s):
    pattern = "." * 50 + "5" * 50 + "." * 50
    for i in (0, 10, 47, 52, 75, 97, 102, 149):
        flipped_pattern = pattern[:i] + {".": "5", "5": "."}[pattern[i]] + pattern[i + 1 :]
        assert find_pattern_events(flipped_pattern, frame_s) == [(50 * frame_s, 100 * frame_s, 0.5)]


def test_overlapping_events_are_yielded_as_soon_as_each_ends():
    consumed_indices = []

    def generate_moments():
        for i in range(100):
            consumed_indices.append(i)
            yield detect.Moment(i, i + 1, {"face": 0.5} | ({"cup": 1.0} if 3 <= i < 6 else {}))

    events = detect.find_events(generate_moments(), detect.default_config().events)
    assert (next(events), consumed_indices[-1]) == (("cup", 3, 6, 1.0), 7)
    assert list(events) == [("face", 0, 100, 0.5)]


def test_unselected_class_has_no_events():
    assert find_pattern_events("5555", classes=("cup",)) == []
