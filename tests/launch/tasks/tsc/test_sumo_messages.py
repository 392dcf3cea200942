import json

import pytest

from launch.tasks.tsc.commands import tables
from tests.helpers import run_cli
from tests.tsc.sumo.single_junction import NORTH, write_scenario
from tsc.visualization import figures


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    """Two episodes, in each of which two vehicles teleport at a red light."""
    program = (
        '<tlLogic id="A0" type="static" programID="long">'
        '<phase duration="700" state="rrrrGGggrrrrGGgg"/>'
        '<phase duration="3" state="rrrryyyyrrrryyyy"/>'
        '<phase duration="30" state="GGggrrrrGGggrrrr"/>'
        '<phase duration="3" state="yyyyrrrryyyyrrrr"/></tlLogic>'
    )
    options = "<end value='200'/><time-to-teleport value='20'/>"
    options += "<W value='true'/><language value='de'/><aggregate-warnings value='1'/>"
    routes = f'<flow id="f" end="100" period="50" {NORTH}/>'
    sumocfg = write_scenario(tmp_path_factory.mktemp("scenario"), routes, options, program)
    flags = "--controller=fixed", "--episodes=2", "--workers=1", "--json"
    process = run_cli("tsc", "evaluate", sumocfg, *flags)
    assert process.returncode == 0
    return json.loads(process.stdout), process.stderr


def test_evaluate_counts_sumo_warnings_by_kind(evaluation):
    heading, *kinds = evaluation[1].splitlines()
    assert heading.startswith("SUMO's warnings, 8 in total")
    assert [line.split("'")[0] for line in kinds] == [
        "  4 × Teleporting vehicle ",
        "  4 × Vehicle ",
    ]


@pytest.mark.parametrize(
    ("controller", "expected"), [("max-wave", False), ("tuned", True), ("runs/city", True)]
)
def test_comparison_reports_fixed_departures_for_fitted_controllers(
    evaluation, controller, expected
):
    result = evaluation[0] | {"controllers": {controller: evaluation[0]["controllers"]["fixed"]}}
    assert ("has fixed departures" in tables.format_comparison(result)) is expected
    del result["fixed_departures"]
    assert "fixed departures" not in tables.format_comparison(result)


@pytest.mark.parametrize("fixed_departures", [False, True])
def test_caption_says_held_out_only_for_random_departures(evaluation, fixed_departures):
    caption = figures.plot_comparison(
        evaluation[0]["controllers"], fixed_departures
    ).get_supxlabel()
    assert ("held-out" in caption) is not fixed_departures
    assert ("same as in training" in caption) is fixed_departures


def test_commands_name_signal_with_placeholder_yellow(tmp_path):
    states = "rrrrGGggrrrrGGgg", "rrrryyyyrrrryyyy", "GGggrrrrGGggrrrr", "yyyyrrrryyyyrrrr"
    phases = "".join(f'<phase duration="5000" state="{state}"/>' for state in states)
    program = f'<tlLogic id="A0" type="static" programID="script">{phases}</tlLogic>'
    sumocfg = write_scenario(tmp_path, additional=program)
    expected = "warning: signal 'A0': its yellow of 5000 s exceeds the limit of 15 s"
    flags = "--controller=max-wave", "--episodes=1", "--workers=1"
    assert expected in run_cli("tsc", "evaluate", sumocfg, *flags).stderr
    assert expected in run_cli("tsc", "inspect", sumocfg).stdout
