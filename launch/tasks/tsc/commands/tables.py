"""The text output of `roadjax tsc evaluate`, `roadjax tsc inspect` and a signal-control run."""

from collections.abc import Sequence

from launch.tables import format_table
from launch.tasks.tsc.controllers.names import is_factory_name
from launch.tasks.tsc.formats import METRIC_FORMATS, POLICY_KEY

_VEHICLE_METRICS = ("paper_wait_s", "delay_s", "delay_over_first_s", "travel_time_s", "stops")
_EPISODE_METRICS = ("throughput", "unfinished", "never_inserted", "teleports", "collisions")
_WORST_EPISODE_COUNTS = ("unfinished", "never_inserted", "stuck", "teleports")
_MAX_LISTED_INTERSECTIONS = 8  # above this, only the JSON document lists them
_FIXED_DEPARTURES_NOTE = (
    "This scenario has fixed departures, which are the same in every episode. For a controller\n"
    "that was trained or tuned on it, these results do not measure performance on unseen demand."
)


def format_comparison(result: dict) -> str:
    """Returns the tables of an evaluation: per intersection, per episode, worst, per vehicle."""
    summaries, seeds = result["controllers"], result["seeds"]
    first_summary = next(iter(summaries.values()))
    title = (
        f"{result['scenario']}, {result['protocol']} protocol, seeds {seeds[0]} to {seeds[-1]}: "
        "means ± 95% intervals"
    )
    if result.get("simulator") == "jax":
        title += "\nAll figures are from the JAX simulator, and not from SUMO."
    names = list(summaries)
    if POLICY_KEY in result:
        names[0] = result[POLICY_KEY]
        rules = f"the rules {', '.join(result['rules'])}" if result["rules"] else "no rules"
        title += f"\n{POLICY_KEY} is {names[0]}, with {rules}"
    if result.get("fixed_departures") and not all(map(is_factory_name, names)):
        title += f"\n{_FIXED_DEPARTURES_NOTE}"
    sections = [title]
    if len(first_summary["intersections"]) <= _MAX_LISTED_INTERSECTIONS:
        sections.append(
            f"The paper's wait in seconds, with its median:\n{_format_intersections(summaries)}"
        )
    pedestrian_metrics = ["pedestrian_wait_s"] if first_summary["pedestrians"]["mean"] else []
    sections += [
        "Per episode:\n" + _format_metrics(summaries, _EPISODE_METRICS),
        "Gridlocked episodes, and the one with the most delay:\n"
        + _format_worst_episodes(summaries),
        "Per vehicle:\n" + _format_metrics(summaries, [*_VEHICLE_METRICS, *pedestrian_metrics]),
    ]
    if jax_summaries := result.get("jax_controllers"):
        table = _format_simulators(summaries, jax_summaries)
        sections.append(f"The tables above are from SUMO. The JAX simulator beside it:\n{table}")
    return "\n\n".join(sections)


def format_inspection(document: dict) -> str:
    """Returns the JSON document of `roadjax tsc inspect` as text."""
    signals, uncontrolled = document["signals"], document["uncontrolled"]
    timing, unmodeled = document["timing"], document["jax_unmodeled"]
    end_note = "" if document["has_end"] else ", and evaluated until every vehicle has arrived"
    sections = [
        f"{document['scenario']}: "
        f"{len(signals)} of {len(signals) + len(uncontrolled)} signals can be controlled\n"
        f"From {document['begin_s']:g} s to {document['end_s']:g} s in steps of "
        f"{document['step_s']:g} s{end_note}\n"
        f"Protocol {document['protocol']}: a decision every {timing['decision_s']:g} s, and a "
        f"minimum green of at least {timing['min_green_s']:g} s",
        _format_signals(signals),
        format_table(
            [*map(list, uncontrolled.items())],
            ["uncontrolled signal", "reason"],
            left_aligned_count=2,
        ),
        "\n".join(f"warning: {message}" for message in document["warnings"]),
        "The JAX simulator does not model: " + "; ".join(unmodeled) if unmodeled else "",
        f"Image: {document['picture']}",
    ]
    return "\n\n".join(filter(None, sections))


def _format_estimate(estimate: dict, decimals: int) -> str:
    interval = "" if estimate["ci95"] is None else f" ± {estimate['ci95']:.{decimals}f}"
    return f"{estimate['mean']:.{decimals}f}{interval}"


def _format_metrics(summaries: dict, metrics: Sequence[str]) -> str:
    rows = [
        [name, *(_format_estimate(summary[key], METRIC_FORMATS[key].decimals) for key in metrics)]
        for name, summary in summaries.items()
    ]
    headings = (METRIC_FORMATS[key].lowercase_heading for key in metrics)
    return format_table(rows, ["controller", *headings])


def _format_simulators(sumo_summaries: dict, jax_summaries: dict) -> str:
    rows = []
    for name, sumo in sumo_summaries.items():
        pair = sumo, jax_summaries[name]
        sumo_s, jax_s = (summary["delay_s"]["mean"] for summary in pair)
        delays = [_format_estimate(summary["delay_s"], 1) for summary in pair]
        gridlock_counts = [str(len(summary["gridlocked_seeds"])) for summary in pair]
        rows.append(
            [name, *delays, f"{jax_s / sumo_s - 1:+.0%}" if sumo_s else "", *gridlock_counts]
        )
    headings = ["controller", "SUMO delay (s)", "JAX delay (s)", "difference"]
    return format_table(rows, [*headings, "SUMO gridlocks", "JAX gridlocks"])


def _format_intersections(summaries: dict) -> str:
    decimals = METRIC_FORMATS["paper_wait_s"].decimals

    def format_cell(estimate: dict) -> str:
        return f"{_format_estimate(estimate, decimals)} ({estimate['median']:.{decimals}f})"

    columns = summaries.values()
    rows = [
        [signal_id, *(format_cell(summary["intersections"][signal_id]) for summary in columns)]
        for signal_id in next(iter(columns))["intersections"]
    ]
    rows.append(["all", *(format_cell(summary["paper_wait_s"]) for summary in columns)])
    return format_table(rows, ["intersection", *summaries])


def _format_worst_episodes(summaries: dict) -> str:
    rows = [
        [
            name,
            f"{len(summary['gridlocked_seeds'])} of {len(summary['delay_s']['values'])}",
            str(summary["worst"]["seed"]),
            f"{summary['worst']['delay_s']:.1f}",
            *(str(summary["worst"][key]) for key in _WORST_EPISODE_COUNTS),
        ]
        for name, summary in summaries.items()
    ]
    headings = ["controller", "gridlocked", "worst seed", "its delay (s)"]
    headings += [key.replace("_", " ") for key in _WORST_EPISODE_COUNTS]
    return format_table(rows, headings)


def _format_signals(signals: dict) -> str:
    rows = [
        [
            signal_id,
            signal["program"],
            *map(str, (len(signal["phases"]), signal["lanes"], signal["crossings"])),
            *map(_format_range, (signal["min_green_s"], signal["yellow_s"], signal["change_s"])),
            "none" if signal["max_red_s"] is None else f"{signal['max_red_s']:g}",
        ]
        for signal_id, signal in signals.items()
    ]
    headings = ["signal", "program", "phases", "lanes", "crossings"]
    headings += ["minimum green (s)", "yellow (s)", "intergreen (s)", "maximum red (s)"]
    return format_table(rows, headings, left_aligned_count=2)


def _format_range(values: list[float]) -> str:
    return " to ".join(f"{value:g}" for value in sorted({min(values), max(values)}))
