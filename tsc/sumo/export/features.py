"""Lists what a scenario uses that a `ScenarioDescription` omits or simplifies."""

from collections.abc import Iterator
from pathlib import Path

from tsc.sumo.inputs.xml_stream import Element, read_definitions
from tsc.sumo.loading.scenario import Scenario

_FEATURE_BY_TAG = {
    "rerouter": "rerouters",
    "variableSpeedSign": "variable speed signs",
    "calibrator": "calibrators",
    "vaporizer": "vaporizers",
    "wautJunction": "signal program switches (WAUT)",
    "parkingArea": "parking area capacities",
    "ride": "passengers of vehicles",
    "personTrip": "passengers of vehicles",
    "container": "containers",
    "containerFlow": "containers",
    "neigh": "overtaking in the opposite direction",
    "stopOffset": "stop line offsets",
}
_FEATURE_BY_JUNCTION_TYPE = {
    "rail_signal": "railway signals",
    "rail_crossing": "railway level crossings",
    "zipper": "zipper junctions (vehicles merge in order of entry)",
    "allway_stop": "all-way stops (vehicles cross in order of entry)",
}
_FEATURE_BY_OPTION = {
    "lateral-resolution": "the sublane model",
    "lanechange.duration": "continuous lane changes",
    "step-method.ballistic": "ballistic integration",
    "default.action-step-length": "action steps",
    "default.carfollowmodel": "car-following models other than Krauss",
    "device.rerouting.period": "periodic rerouting",
    "ignore-junction-blocker": "ignore-junction-blocker",
    "max-num-vehicles": "max-num-vehicles",
    "load-state": "the vehicles of a saved state",
    "tls.all-off": "tls.all-off",
}
_COSMETIC_PARAMETERS = frozenset({"show-detectors", "file", "freq"})
_INACTIVE_OPTION_VALUES = ("0", "-1", "false", "Krauss")
_FEATURE_BY_TYPE_ATTRIBUTE_PREFIX = {
    "lc": "lane-changing parameters (lc*)",
    "jm": "junction model parameters (jm*)",
    "impatience": "junction model parameters (jm*)",
    "actionStepLength": "action steps",
    "startupDelay": "startupDelay",
}


def list_scenario_features(scenario: Scenario, *_: Path) -> tuple[str, ...]:
    """Returns the sorted names of the unmodeled features in the scenario's options and files.

    It does not start SUMO. It ignores a scratch directory, so that it can be a worker's job.
    """
    paths = [*list_input_files(scenario, "net-file"), *list_demand_files(scenario)]
    features = {
        feature
        for path in paths
        for definition in read_definitions(path)
        for element in definition.iter("*")
        for feature in _find_element_features(element)
    }
    features.update(
        _FEATURE_BY_OPTION[name]
        for name, value in scenario.launch_config.options
        if name in _FEATURE_BY_OPTION and value not in _INACTIVE_OPTION_VALUES
    )
    return tuple(sorted(features))


def list_input_files(scenario: Scenario, option: str) -> list[Path]:
    """Returns the staged files of one of SUMO's options."""
    paths = dict(scenario.launch_config.options).get(option, "")
    return [Path(path) for path in paths.split(",") if path]


def list_demand_files(scenario: Scenario) -> list[Path]:
    """Returns the staged files that can define vehicles."""
    return [*list_input_files(scenario, "route-files"), *scenario.additional_files]


def _find_element_features(element: Element) -> Iterator[str]:
    tag, attributes = str(element.tag), element.attrib
    if tag in _FEATURE_BY_TAG:
        yield _FEATURE_BY_TAG[tag]
    elif tag == "junction" and attributes.get("type") in _FEATURE_BY_JUNCTION_TYPE:
        yield _FEATURE_BY_JUNCTION_TYPE[attributes["type"]]
    elif tag == "tlLogic" and attributes.get("type", "static") != "static":
        has_choices = any(len(phase.get("next", "").split()) > 1 for phase in element)
        keys = [child.get("key") for child in element if child.tag != "phase"]
        if attributes["type"] != "actuated" or has_choices or set(keys) - _COSMETIC_PARAMETERS:
            yield "custom actuation (programs get the default gap-based actuation)"
    elif tag == "edge" and "bidi" in attributes:
        yield "bidirectional edges"
    elif tag == "lane" and ("changeLeft" in attributes or "changeRight" in attributes):
        yield "lane-changing restrictions"
    elif tag == "stop" and ("triggered" in attributes or "speed" in attributes):
        yield "triggered stops and waypoints"
    elif tag in ("vehicle", "trip", "flow") and "arrivalLane" in attributes:
        yield "arrivalLane"
    elif tag == "trip" or (tag == "flow" and "route" not in attributes and not len(element)):
        yield "routing around congestion (trips take the fastest route of an empty network)"
    elif tag == "vType":
        models = [attributes.get("carFollowModel", "Krauss"), *(str(e.tag) for e in element)]
        if any(m.removeprefix("carFollowing-") not in ("Krauss", "param") for m in models):
            yield _FEATURE_BY_OPTION["default.carfollowmodel"]
        for prefix, feature in _FEATURE_BY_TYPE_ATTRIBUTE_PREFIX.items():
            if any(str(name).startswith(prefix) for name in attributes):
                yield feature
