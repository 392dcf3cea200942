"""A batched traffic simulator in JAX, built from a SUMO scenario. See docs/jax-simulator.md."""

from tsc.jaxsim.building.padding import group_by_size, stack_scenarios
from tsc.jaxsim.building.scenario import (
    LoadedScenario,
    build_scenario_arrays,
    combine_scenario,
    list_unmodeled_features,
    load_scenario,
    resize_slots,
)
from tsc.jaxsim.environment import (
    Costs,
    State,
    compute_trip_statistics,
    has_overflowed,
    is_done,
    observe,
    reset,
    step,
)
from tsc.jaxsim.records import ScenarioArrays, Variation
from tsc.jaxsim.rollouts import (
    count_decisions,
    run_episode,
    run_with_enough_slots,
)

__all__ = [
    "Costs",
    "LoadedScenario",
    "ScenarioArrays",
    "State",
    "Variation",
    "build_scenario_arrays",
    "combine_scenario",
    "compute_trip_statistics",
    "count_decisions",
    "group_by_size",
    "has_overflowed",
    "is_done",
    "list_unmodeled_features",
    "load_scenario",
    "observe",
    "reset",
    "resize_slots",
    "run_episode",
    "run_with_enough_slots",
    "stack_scenarios",
    "step",
]
