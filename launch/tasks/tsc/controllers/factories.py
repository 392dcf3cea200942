"""Creates the controllers that need only a network and a timing: built-ins and plug-ins."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from launch.errors import UsageError
from launch.tasks.tsc.controllers.names import BUILT_IN_FACTORIES
from roadjax_common.plugins import Plugins, get_implementation
from tsc.controllers.interface import Controller, ControllerFactory
from tsc.network.road_network import Network
from tsc.signals.timing import Timing


def get_controller_factory(name: str, plugins: Plugins) -> ControllerFactory:
    """Returns a picklable factory whose controllers are validated, and are named `name`."""
    factory = get_implementation("the controller", name, BUILT_IN_FACTORIES, plugins, UsageError)
    return partial(_call_factory, name, factory)


def get_policy_factory(name: str, plugins: Plugins, cost: Mapping) -> ControllerFactory:
    """As `get_controller_factory`, but `pretrained` sums its predictions as `cost` specifies."""
    if name != "pretrained":
        return get_controller_factory(name, plugins)
    from tsc.controllers.learned import pretrained
    from tsc.models.architecture import CostConfig

    return partial(pretrained, cost=replace(CostConfig(**cost), kind=""))


def _call_factory(
    name: str, factory: ControllerFactory, network: Network, timing: Timing
) -> Controller:
    controller = factory(network, timing)
    if problem := _describe_invalid_controller(controller, timing):
        location = getattr(factory, "location", "")  # of a plug-in's definition
        raise UsageError(f"{location}: {name} returned {problem}".removeprefix(": "))
    return replace(controller, name=name)


def _describe_invalid_controller(controller: object, timing: Timing) -> str | None:
    advice = "return tsc.Controller(name, timing, policy)"
    if not isinstance(controller, Controller):
        kind = "None" if controller is None else f"a value of type {type(controller).__name__}"
        return f"{kind}; {advice}"
    if not isinstance(controller.timing, Timing):
        return (
            f"a controller whose timing has the type {type(controller.timing).__name__}; {advice}"
        )
    if controller.timing != timing:
        return (
            "a controller with other timing than it was given, which would not be comparable; "
            "pass its `timing` argument on, and change that with --protocol or --config.timing"
        )
    if not (controller.policy is None or callable(controller.policy)):
        return (
            f"a controller whose policy has the type {type(controller.policy).__name__}; "
            "the policy must be a function from an observation to phases"
        )
    return None
