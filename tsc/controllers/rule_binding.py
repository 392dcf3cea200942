"""Resolves `config.policy` and stored rule names to callables, and gives them to a controller."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, count

from ml_collections import ConfigDict

from roadjax_common.plugins import get_implementation
from tsc.config import default_config
from tsc.config_validation import validate_config
from tsc.controllers.interface import Controller
from tsc.controllers.rules.costs import apply_aging, apply_hysteresis
from tsc.controllers.rules.interface import BoundRule, get_declared_attribute
from tsc.controllers.rules.masks import apply_crossing_mask, apply_gridlock_mask, apply_stall_mask
from tsc.controllers.rules.spillback import prevent_spillback
from tsc.controllers.scoring import ScoringPolicy
from tsc.data.rule_spec import RuleSpec
from tsc.errors import InputError

DEFAULT_RULES = "default"  # in `policy.rules`, the controller's own rules
BUILT_IN_RULES: dict[str, Callable] = {
    "gridlock": apply_gridlock_mask,
    "crossing": apply_crossing_mask,
    "stall": apply_stall_mask,
    "spillback": prevent_spillback,
    "aging": apply_aging,
    "hysteresis": apply_hysteresis,
}
_NAME_BY_REFERENCE = {
    f"{function.__module__}:{function.__name__}": name for name, function in BUILT_IN_RULES.items()
}


def get_default_rule_specs() -> tuple[RuleSpec, ...]:
    """Returns every built-in rule with its default settings, as the shared Q-network has them."""
    return tuple(RuleSpec(name, dict(_get_default_settings(name))) for name in BUILT_IN_RULES)


def build_rule_specs(policy: ConfigDict, default_specs: Sequence[RuleSpec]) -> tuple[RuleSpec, ...]:
    """Returns the rules that `policy.rules` lists, each once.

    Args:
        policy: The section `config.policy`.
        default_specs: The controller's own rules, which `default` stands for. They keep their
            settings, except those that `policy` changes from the config's defaults.
    """
    specs: dict[str, RuleSpec] = {}
    for entry in policy.rules:
        if entry == DEFAULT_RULES:
            for spec in default_specs:
                defaults = _get_default_settings(spec.name)
                values = {key: policy[spec.name][key] for key in defaults}
                changes = {key: value for key, value in values.items() if value != defaults[key]}
                specs.setdefault(spec.name, RuleSpec(spec.name, spec.settings | changes))
        else:
            name = _NAME_BY_REFERENCE.get(entry, entry)
            specs[name] = RuleSpec(name, policy[name].to_dict() if name in BUILT_IN_RULES else {})
    return tuple(specs.values())


def bind_rules(
    rules: Iterable[RuleSpec | str | Callable], plugins: Mapping[str, Callable] | None = None
) -> tuple[BoundRule, ...]:
    """Returns the rules in the form that `ScoringPolicy` takes.

    Args:
        rules: Specs, names or rule functions. A built-in rule's omitted settings are the defaults.
        plugins: The functions of the names that are not built in.
    """
    if isinstance(rules, str):
        raise InputError(f"rules is the string {rules!r}; pass a list of names")
    bound_rules: list[BoundRule] = []
    for rule in rules:
        bound_rules.append(_bind_rule(rule, plugins, [other.spec.name for other in bound_rules]))
    return tuple(bound_rules)


def bind_mask_rules(
    policy: ConfigDict, plugins: Mapping[str, Callable] | None = None
) -> tuple[BoundRule, ...]:
    """Returns the rules that restrict the action mask in a dataset for the section `policy`.

    `default` stands for the rules of the shared Q-network, whatever the behavior policy.
    """
    rules = bind_rules(build_rule_specs(policy, get_default_rule_specs()), plugins)
    return tuple(rule for rule in rules if rule.stage == "mask")


def replace_rules(
    controller: Controller,
    rules: Iterable[RuleSpec | str | Callable],
    plugins: Mapping[str, Callable] | None = None,
) -> Controller:
    """Returns `controller` with `rules` in place of its own.

    Args:
        controller: Its policy must be a `ScoringPolicy`, unless `rules` is empty.
        rules: As in `bind_rules`.
        plugins: The functions of the names that are neither built in nor rules of `controller`.
    """
    own_functions = {rule.spec.name: rule.function for rule in get_rules(controller)}
    bound_rules = bind_rules(rules, {**own_functions, **(plugins or {})})
    if isinstance(controller.policy, ScoringPolicy):
        return replace(controller, policy=replace(controller.policy, rules=bound_rules))
    if bound_rules:
        raise InputError(
            f"{controller.name} does not score phases, so it cannot use the rule "
            f"{bound_rules[0].spec.name}; remove the rule, or use a controller whose policy is a "
            "tsc.ScoringPolicy, such as max-wave, max-pressure or pretrained"
        )
    return controller


def configure_rules(
    controller: Controller, policy: ConfigDict, plugins: Mapping[str, Callable] | None = None
) -> Controller:
    """As `replace_rules`, for the rules and settings of the section `config.policy`."""
    own_specs = [rule.spec for rule in get_rules(controller)]
    return replace_rules(controller, build_rule_specs(policy, own_specs), plugins)


def get_rules(controller: Controller) -> tuple[BoundRule, ...]:
    """Returns the rules of `controller`, which are empty if it does not score phases."""
    return controller.policy.rules if isinstance(controller.policy, ScoringPolicy) else ()


@cache
def _get_default_settings(name: str) -> dict[str, float]:
    return default_config().policy[name].to_dict() if name in BUILT_IN_RULES else {}


def _bind_rule(
    rule: RuleSpec | str | Callable, plugins: Mapping[str, Callable] | None, used_names: list[str]
) -> BoundRule:
    if isinstance(rule, BoundRule):
        return rule
    if not isinstance(rule, RuleSpec | str):
        name = next((name for name, known in BUILT_IN_RULES.items() if known is rule), None)
        if name is None:
            return BoundRule(RuleSpec(_create_unique_name(rule, used_names)), rule)
        rule = name
    spec = RuleSpec(rule) if isinstance(rule, str) else rule
    function = get_implementation("policy.rules", spec.name, BUILT_IN_RULES, plugins, InputError)
    if spec.name in BUILT_IN_RULES:
        _validate_settings(spec)
    return BoundRule(
        RuleSpec(spec.name, _get_default_settings(spec.name) | spec.settings), function
    )


def _create_unique_name(function: Callable, used_names: list[str]) -> str:
    """`configure_rules` finds a rule by its name, so that must differ from every other rule's."""
    name = get_declared_attribute(function, "__name__", type(function).__name__)
    candidates = chain([name], (f"{name}-{number}" for number in count(2)))
    return next(item for item in candidates if item not in (*BUILT_IN_RULES, *used_names))


def _validate_settings(spec: RuleSpec) -> None:
    """Applies the constraints of the config to the settings of a built-in rule."""
    defaults = _get_default_settings(spec.name)
    if unknown_keys := spec.settings.keys() - defaults.keys():
        raise InputError(
            f"the rule {spec.name} has no setting {min(unknown_keys)}; "
            f"its settings are {', '.join(defaults)}"
        )
    if defaults | spec.settings != defaults:
        config = default_config()
        with config.ignore_type():
            config.policy[spec.name].update(spec.settings)
        validate_config(config)
