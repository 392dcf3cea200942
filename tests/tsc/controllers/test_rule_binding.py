from functools import partial

import msgspec
import pytest

import tsc
from tests.helpers import TIMING, build_config, build_toy_network
from tsc.controllers.rule_binding import (
    bind_mask_rules,
    bind_rules,
    build_rule_specs,
    configure_rules,
    get_default_rule_specs,
    get_rules,
    replace_rules,
)
from tsc.controllers.rules.costs import apply_aging
from tsc.data.rule_spec import RuleSpec

MAX_WAVE = tsc.max_wave(build_toy_network(), TIMING)
AGING = {"threshold_s": 20.0, "interval_s": 30.0, "max_increase": 6.0}


def keep_costs(observation, phase_costs):
    return phase_costs


def test_default_rules_are_those_of_runs_stored_without_rules():
    specs = get_default_rule_specs()
    assert [
        (spec.name, [value for _, value in sorted(spec.settings.items())]) for spec in specs
    ] == [
        ("gridlock", [15, 0.5, 90]),
        ("crossing", [1]),
        ("stall", [5, 0.01, 60]),
        ("spillback", [0.6, 1, 0.25, 30, 0.5]),
        ("aging", [30, 6, 20]),
        ("hysteresis", [0.03]),
    ]
    assert msgspec.json.decode(msgspec.json.encode(specs), type=tuple[RuleSpec, ...]) == specs


@pytest.mark.parametrize(
    ("rules", "expected_settings"),
    [
        (("default",), {"threshold_s": 40.0, "interval_s": 10.0}),
        (("default", "aging"), {"threshold_s": 40.0}),
        (("aging", "default", "aging"), {"threshold_s": 40.0}),
        (("tsc.controllers.rules.costs:apply_aging",), {"threshold_s": 40.0}),
    ],
)
def test_default_keeps_stored_settings_that_config_does_not_change(rules, expected_settings):
    policy = build_config(policy__rules=rules, policy__aging__threshold_s=40.0).policy
    stored_specs = [RuleSpec("aging", AGING | {"interval_s": 10.0})]
    assert build_rule_specs(policy, stored_specs) == (RuleSpec("aging", AGING | expected_settings),)


def test_configured_controller_keeps_its_own_plugin():
    controller = replace_rules(MAX_WAVE, ["my.py:rule"], {"my.py:rule": keep_costs})
    configured = configure_rules(
        controller, build_config(policy__rules=("default", "aging")).policy
    )
    assert [rule.function for rule in get_rules(configured)] == [keep_costs, apply_aging]
    assert configure_rules(controller, build_config(policy__rules=()).policy).policy.rules == ()


def test_configured_controller_keeps_functions_with_equal_or_built_in_names():
    def aging(observation, phase_costs):
        return phase_costs

    functions = [aging, keep_costs, partial(keep_costs), apply_aging]
    rules = get_rules(configure_rules(replace_rules(MAX_WAVE, functions), build_config().policy))
    assert [rule.function for rule in rules] == functions
    assert [rule.spec.name for rule in rules] == ["aging-2", "keep_costs", "keep_costs-2", "aging"]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [(("default",), ["gridlock", "crossing", "stall"]), (("aging", "stall"), ["stall"]), ((), [])],
)
def test_dataset_masks_follow_config(rules, expected):
    mask_rules = bind_mask_rules(build_config(policy__rules=rules).policy)
    assert [rule.spec.name for rule in mask_rules] == expected


def test_controller_without_scorer_accepts_no_rule():
    fixed = tsc.fixed(build_toy_network(), TIMING)
    assert configure_rules(fixed, build_config().policy) is fixed
    with pytest.raises(tsc.InputError, match=r"fixed does not score phases, .* the rule stall"):
        replace_rules(fixed, ["stall"])


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["ageing"], "'ageing', but must be one of gridlock, crossing"),
        (["my.py:rule"], "needs the plug-in my.py:rule"),
        ("aging", "pass a list of names"),
        ([RuleSpec("aging", {"threshold": 1.0})], "aging has no setting threshold; its settings"),
        ([RuleSpec("aging", {"interval_s": 0.0})], "policy.aging.interval_s is 0.0, but must be"),
    ],
)
def test_invalid_rule_raises_input_error(rules, message):
    with pytest.raises(tsc.InputError, match=message):
        bind_rules(rules)
