from dataclasses import replace

import numpy as np
import pytest

import tsc
from tests.helpers import TIMING, build_toy_network
from tsc.controllers.baselines import RULE_BASED


def test_adaptive_controllers_have_lower_paired_delay_than_fixed_time(simulator):
    controllers = [factory(simulator.network, TIMING) for factory in RULE_BASED.values()]
    results = tsc.compare(simulator, controllers, range(3))
    fixed_delays_s = results.pop("fixed")["delay_s"]["values"]
    assert list(results) == ["actuated", "max-pressure", "max-wave"]
    for summary in results.values():
        differences_s = np.subtract(summary["delay_s"]["values"], fixed_delays_s)
        assert (differences_s < -5).all()
        assert summary["delay_over_first_s"]["values"] == differences_s.tolist()


def test_training_seed_is_rejected(simulator):
    controller = replace(tsc.fixed(simulator.network, TIMING), training_seeds=(4, 5))
    with pytest.raises(tsc.InputError, match="seed 4"):
        tsc.compare(simulator, [controller], range(5))


def test_controller_for_another_network_is_rejected(simulator):
    controller = replace(tsc.fixed(simulator.network, TIMING), required_network=build_toy_network())
    with pytest.raises(tsc.InputError, match="other lanes or phases"):
        tsc.compare(simulator, [controller], [0])


def test_controllers_with_same_output_directory_are_rejected(simulator, tmp_path):
    controllers = [tsc.Controller(name, TIMING) for name in ("a/run", "b/run")]
    with pytest.raises(tsc.InputError, match="two controllers have the output directory"):
        tsc.compare(simulator, controllers, [0], output_directory=tmp_path)


def test_controllers_with_same_name_are_rejected(simulator):
    controllers = [tsc.max_wave(simulator.network, TIMING, range_m) for range_m in (20, 200)]
    with pytest.raises(tsc.InputError, match="names must be unique"):
        tsc.compare(simulator, controllers, [0])


@pytest.mark.parametrize("action", [None, 1, [0, 1], [0.5] * 6])
def test_policy_must_return_one_integer_phase_per_signal(simulator, action):
    with pytest.raises(tsc.InputError, match="each of the 6 signals"):
        tsc.compare(simulator, [tsc.Controller("invalid", TIMING, lambda _: action)], [0])


def test_cache_key_covers_seeds_timing_demand_and_policy(simulator, tmp_path, monkeypatch):
    max_wave = tsc.max_wave(simulator.network, TIMING)
    max_pressure = replace(tsc.max_pressure(simulator.network, TIMING), name=max_wave.name)
    cases = [
        (simulator, max_wave, [0]),
        (simulator, max_wave, [1]),
        (simulator, replace(max_wave, timing=replace(TIMING, decision_s=10.0)), [0]),
        (simulator.copy_with_demand_scale(2.0), max_wave, [0]),
        (simulator, max_pressure, [0]),
    ]

    def evaluate_cases():
        return [
            tsc.compare(case_simulator, [controller], seeds, cache=tmp_path)[max_wave.name]
            for case_simulator, controller, seeds in cases
        ]

    expected = evaluate_cases()
    assert len({summary["delay_s"]["mean"] for summary in expected}) == len(cases)
    monkeypatch.delattr(tsc.Simulator, "measure_episodes")
    assert evaluate_cases() == expected
