"""The stored form of a decision rule, in a run's `agent.json` and in a dataset's provenance."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RuleSpec:
    """A decision rule without its code.

    Attributes:
        name: The name of a built-in rule, or the key of a plug-in.
        settings: The rule's keyword arguments. For a built-in rule, `config.policy[name]`. A
            dataset has a plug-in's options and source digest here, as text.
    """

    name: str
    settings: dict[str, float | str] = field(default_factory=dict)
