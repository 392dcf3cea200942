"""Loads the controller of a run directory, with its stored plug-ins and rules."""

from dataclasses import dataclass, replace
from pathlib import Path

from launch.errors import UsageError
from launch.plugins import load_stored_plugins
from launch.plugins.storage import is_stored_code_allowed
from launch.progress import log_message
from launch.runs import provenance, run_files
from launch.task import StateReader
from launch.tasks.tsc.controllers.factories import get_policy_factory
from launch.tasks.tsc.controllers.names import is_factory_name, is_run_name
from tsc.cache_keys import compute_digest
from tsc.controllers.interface import Controller
from tsc.controllers.rule_binding import replace_rules
from tsc.data.rule_spec import RuleSpec
from tsc.network.programs import Program
from tsc.network.road_network import Network
from tsc.signals.timing import Timing

AGENT_FILE = "agent.json"
POLICY_FILE = "policy.json"  # in place of AGENT_FILE and checkpoints, if a run trains nothing
# The settings whose plug-ins a run's controller executes, if it was trained and if it was not.
_AGENT_KEYS = ("model.kind", "model.observation", "policy.rules")
_POLICY_KEYS = ("policy.controller", "policy.rules")


@dataclass(frozen=True)
class StoredPolicy:
    """The contents of `POLICY_FILE`. The field names are the stored format.

    Attributes:
        controller: The value of `policy.controller`.
        rules: The rules that it was evaluated with.
        network: The scenario's road network, or None if each episode had a different one.
        timing: The signal timing rules of the evaluation.
        programs: The signal programs of `tuned`.
        training_seeds: The seeds that it was trained or tuned on.
        run_directory: The absolute path of `controller`, if that is a run directory.
    """

    controller: str
    rules: tuple[RuleSpec, ...]
    network: Network | None
    timing: Timing
    programs: tuple[Program, ...] = ()
    training_seeds: tuple[int, ...] = ()
    run_directory: str = ""


@dataclass(frozen=True)
class _StoredRules:
    """The field that `AGENT_FILE` and `POLICY_FILE` have in common. Decoding it imports no JAX."""

    rules: tuple[RuleSpec, ...] | None = None


def load_controller(
    workdir: Path, name: str, network: Network | None = None, timing: Timing | None = None
) -> Controller:
    """Returns the controller of a run's latest checkpoint, or the one that the run evaluated.

    Args:
        workdir: The run directory.
        name: The name to give the controller.
        network: The road network to control. By default, that of the run.
        timing: The timing rules to run under. By default, those of the run.
    """
    if _has_policy_controller(workdir):
        return replace(_load_evaluated_controller(workdir, network, timing), name=name)
    plugins = load_stored_plugins(workdir, _AGENT_KEYS)  # before the slow imports

    from launch.runs import checkpoints
    from tsc.controllers.learned import Agent

    state = checkpoints.load_trained_state(workdir, "tsc")
    agent = run_files.read_json(workdir / AGENT_FILE, Agent)
    timing = timing or agent.timing
    if agent.network and agent.timing != timing:
        log_message(f"warning: {name} was trained under {agent.timing}, and runs under {timing}")
    return replace(agent, timing=timing, plugins=plugins).controller(state["params"], name)


def require_trusted_code(workdir: Path) -> None:
    """Raises the error of `load_controller` for untrusted plug-ins, without executing any."""
    if not is_stored_code_allowed():
        load_stored_plugins(
            workdir, _POLICY_KEYS if _has_policy_controller(workdir) else _AGENT_KEYS
        )


def read_rule_names(workdir: Path) -> list[str] | None:
    """Returns the names of a run's stored rules, or None if it predates them or has not begun."""
    path = workdir / (POLICY_FILE if _has_policy_controller(workdir) else AGENT_FILE)
    stored = run_files.read_json(path, _StoredRules) if path.is_file() else _StoredRules()
    return None if stored.rules is None else [rule.name for rule in stored.rules]


def format_run_label(name: str) -> str:
    """Returns the key of `compute_run_digest` among the input digests of a run that uses `name`."""
    return f"the checkpoint of the controller {name}"


def compute_run_digest(workdir: Path, read_state: StateReader | None = None) -> str:
    """Returns a digest of a run's controller. By default, this process reads the checkpoint."""
    if _has_policy_controller(workdir):
        config = run_files.read_record(workdir)["config"]
        input_digests = provenance.read_provenance(workdir).input_digests
        return compute_digest(
            (_read_stored_policy(workdir), config["options"], config["cost"], input_digests)
        )
    if read_state is None:
        from launch.runs import checkpoints

        read_state = checkpoints.load_trained_state
    return compute_digest(read_state(workdir, "tsc")["params"])


def _has_policy_controller(workdir: Path) -> bool:
    return bool(run_files.read_settings(workdir, "tsc")["policy.controller"])


def _read_stored_policy(workdir: Path) -> StoredPolicy:
    if not (workdir / POLICY_FILE).is_file():
        raise UsageError(f"{workdir} has no {POLICY_FILE} yet; run `roadjax train` on it again")
    return run_files.read_json(workdir / POLICY_FILE, StoredPolicy)


def _load_evaluated_controller(
    workdir: Path, network: Network | None, timing: Timing | None
) -> Controller:
    stored = _read_stored_policy(workdir)
    plugins = load_stored_plugins(workdir, _POLICY_KEYS)
    network, timing = network or stored.network, timing or stored.timing
    if is_run_name(stored.controller):
        controller = load_controller(
            _find_source_run(workdir, stored), str(workdir), network, timing
        )
    elif not is_factory_name(stored.controller):  # `tuned`, whose plan is not searched again
        controller = Controller(
            stored.controller, timing, None, stored.programs, stored.training_seeds, stored.network
        )
    elif network is None:
        raise UsageError(
            f"{workdir} evaluated {stored.controller} on synthetic scenarios, so it has no network "
            "to load it for; give it to --controller, together with a scenario"
        )
    else:
        cost = run_files.read_record(workdir)["config"]["cost"]
        controller = get_policy_factory(stored.controller, plugins, cost)(network, timing)
        if stored.controller != "pretrained":  # which reads the network from each observation
            controller = replace(
                controller, required_network=controller.required_network or network
            )
    return replace_rules(controller, stored.rules, plugins)


def _find_source_run(workdir: Path, stored: StoredPolicy) -> Path:
    """Returns the run that `workdir` evaluated: at its path then, or at the path as it was set."""
    input_digests = provenance.read_provenance(workdir).input_digests
    expected_digest = input_digests.get(format_run_label(stored.controller))
    for path in (Path(stored.run_directory), Path(stored.controller).expanduser()):
        if (path / run_files.CONFIG_FILE).is_file() and compute_run_digest(path) == expected_digest:
            return path
    raise UsageError(
        f"{workdir} evaluated the run {stored.run_directory}, which is missing or has changed; "
        f"restore it there, or as {stored.controller}"
    )
