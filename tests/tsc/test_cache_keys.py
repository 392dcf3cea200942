import functools
import inspect
from dataclasses import dataclass, replace

import jax
import numpy as np
import pytest

import tsc
from tests.helpers import TIMING, build_toy_network
from tsc.cache_keys import compute_controller_digest, compute_digest, is_cacheable, is_rule_based
from tsc.controllers.rule_binding import bind_rules, replace_rules
from tsc.controllers.scoring import ScoringPolicy
from tsc.data.rule_spec import RuleSpec

# The manual's example of a built-in controller, with a parameter added.
ROUND_ROBIN_SOURCE = """
def round_robin(network, timing, green_s=15):
    def policy(observation):
        return (observation.phases + (observation.held_s >= green_s)) % network.phase_counts

    return tsc.Controller("round-robin", timing, policy)
"""


def compile_round_robin(filename):
    namespace = {"tsc": tsc}
    exec(compile(ROUND_ROBIN_SOURCE, filename, "exec"), namespace)
    return namespace["round_robin"]


built_in_round_robin = compile_round_robin(inspect.getfile(tsc.max_wave))


@dataclass(frozen=True)
class ConstantPolicy:
    phase: int

    def __call__(self, observation):
        return np.full_like(observation.phases, self.phase)


def build_max_wave(rules, plugins=None):
    return replace_rules(tsc.max_wave(build_toy_network(), TIMING), rules, plugins)


def test_digest_encoding_is_that_of_stored_runs():
    value = {"b": np.arange(3, dtype=np.int32), "a": (1.5, None)}
    assert compute_digest(value) == "fe66f1f0667e84c839b0df0f"


@pytest.mark.parametrize(
    "factory", [tsc.fixed, tsc.actuated, tsc.max_pressure, tsc.max_wave, built_in_round_robin]
)
def test_built_in_controller_has_stable_digest(factory):
    first, second = (factory(build_toy_network(), TIMING) for _ in range(2))
    assert is_rule_based(first)
    assert compute_controller_digest(first) == compute_controller_digest(second)


def test_digest_depends_on_built_in_rules_and_their_settings():
    rule_lists = [], ["aging"], ["stall"], [RuleSpec("aging", {"threshold_s": 21.0})]
    first, second = (
        [compute_controller_digest(build_max_wave(rules)) for rules in rule_lists] for _ in range(2)
    )
    assert first == second
    assert len(set(first)) == len(rule_lists)


def test_episodes_with_user_defined_mask_are_not_cacheable():
    assert is_cacheable(build_max_wave(["aging"]), bind_rules(["stall"]))
    assert not is_cacheable(build_max_wave([]), bind_rules([lambda _, phase_costs: phase_costs]))


def test_digest_of_built_in_closure_depends_on_captured_values():
    network = build_toy_network()
    controllers = [
        built_in_round_robin(network, TIMING),
        built_in_round_robin(network, TIMING, green_s=20),
        built_in_round_robin(replace(network, signals=network.signals[:1]), TIMING),
    ]
    assert len(set(map(compute_controller_digest, controllers))) == 3


@pytest.mark.parametrize(
    "policy",
    [
        compile_round_robin(__file__)(build_toy_network(), TIMING).policy,
        ConstantPolicy(0),
        functools.partial(ConstantPolicy.__call__, ConstantPolicy(0)),
        functools.wraps(tsc.max_wave)(lambda observation: observation.phases),
        built_in_round_robin(build_toy_network(), TIMING, green_s=ConstantPolicy(0)).policy,
        ScoringPolicy(ConstantPolicy(0)),
        build_max_wave([lambda observation, phase_costs: phase_costs]).policy,
        build_max_wave(["mine"], {"mine": functools.partial(ConstantPolicy(0))}).policy,
    ],
    ids=[
        "closure",
        "dataclass",
        "partial",
        "wrapper of built-in",
        "captured by built-in",
        "scorer",
        "rule",
        "rule with options",
    ],
)
def test_user_defined_policy_never_has_repeated_digest(policy):
    controller = tsc.Controller("max-wave", TIMING, policy)
    assert not is_rule_based(controller)
    assert not is_cacheable(controller, ())
    assert compute_controller_digest(controller) != compute_controller_digest(controller)


def test_digest_of_learned_controller_depends_on_parameters():
    first, second = (tsc.pretrained(build_toy_network(), TIMING) for _ in range(2))
    assert not is_rule_based(first)
    assert compute_controller_digest(first) == compute_controller_digest(second)
    params = jax.tree.map(lambda leaf: leaf + 1, first.policy.scorer.params)
    scorer = replace(first.policy.scorer, params=params)
    perturbed = replace(first, policy=replace(first.policy, scorer=scorer))
    assert compute_controller_digest(perturbed) != compute_controller_digest(first)
