"""The record of how a replay dataset was collected."""

from dataclasses import dataclass

from tsc.data.rule_spec import RuleSpec
from tsc.sensors.faults import FaultConfig
from tsc.signals.timing import Timing


@dataclass(frozen=True)
class JaxSimulation:
    """What determines episodes from the JAX simulator, in addition to what SUMO's depend on."""

    code_digest: str
    variation: dict[str, float]  # the fields of `tsc.jaxsim.Variation`


@dataclass(frozen=True)
class Provenance:
    """Everything that determines a dataset's episodes. The fields are stored in `metadata.json`."""

    scenario_digest: str  # of the contents of the scenario's files
    demand_scale: float
    duration_s: float
    step_ms: int
    faults: FaultConfig
    controller: str  # the name of the behavior policy
    controller_digest: str  # of its programs, rule or weights
    exploration: float  # probability of a random phase
    protocol: str
    timing: Timing
    seeds: tuple[int, ...]  # one per episode
    sumo_version: str
    code_digest: str  # of the source that simulated the episodes
    # The rules that restrict `sensed.allowed`, by name. None stands for the default mask rules.
    mask_rules: tuple[RuleSpec, ...] | None = None
    jax: JaxSimulation | None = None  # None if SUMO simulated the episodes
