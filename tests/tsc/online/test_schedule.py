import pytest

import tsc
from tests.helpers import build_config
from tsc.config_validation import validate_config
from tsc.online.schedule import Schedule

SETTINGS = {
    "simulator": "jax",
    "nfqi__updates": 60,
    "nfqi__round_updates": 10,
    "replay__seed": 100,
    "replay__episodes": 3,
    "replay__round_episodes": 2,
}


def build_schedule(is_on_policy=False, **settings):
    return Schedule.from_config(build_config(**SETTINGS | settings), is_on_policy)


def test_rounds_after_the_initial_episodes_take_consecutive_seeds():
    schedule = build_schedule(replay__most_episodes=9, jax__sumo_rounds=2)
    seeds = [list(schedule.get_seeds(index)) for index in schedule.collecting_rounds]
    assert seeds == [[103, 104], [105, 106], [107, 108]]
    assert [schedule.count_episodes(count) for count in range(1, 7)] == [3, 5, 7, 9, 9, 9]
    assert (schedule.capacity, schedule.first_sumo_round) == (9, 4)


def test_on_policy_buffer_holds_one_round():
    schedule = build_schedule(is_on_policy=True, replay__episodes=0)
    assert (schedule.capacity, schedule.exploration) == (2, 0)
    assert (schedule.get_seeds(0), schedule.count_episodes(6)) == (range(100, 102), 12)


@pytest.mark.parametrize(("completed_rounds", "expected"), [(1, []), (2, [1]), (6, [3, 4, 5])])
def test_buffered_rounds_include_a_partly_overwritten_one(completed_rounds, expected):
    schedule = build_schedule(replay__capacity=5)
    assert list(schedule.list_buffered_rounds(completed_rounds)) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nfqi__updates": 65}, "a multiple of nfqi.round_updates"),
        ({"replay__capacity": 1}, "at least replay.round_episodes"),
        ({"replay__most_episodes": 6}, "a positive multiple of replay.round_episodes"),
        ({"jax__sumo_rounds": 6}, "less than the 6 rounds"),
        ({"replay__episodes": 0, "replay__round_episodes": 0}, "replay.episodes is 0"),
        ({"scenario": "towns", "model__kind": "shared"}, "simulator is 'jax'"),
    ],
)
def test_inconsistent_schedule_is_refused(settings, message):
    with pytest.raises(tsc.InputError, match=message):
        validate_config(build_config(**SETTINGS | settings))
