import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import psutil
import pytest

from launch.cli.main import main
from tests.helpers import INTERRUPTIBLE, read_signal_states, run_cli_subprocess, write_paper_files

pytestmark = pytest.mark.usefixtures("single_worker")


def test_evaluate_json_matches_sumo_output_files(tmp_path):
    process = run_cli_subprocess(
        *("tsc", "evaluate", "paper", "--controller=fixed,max-wave", "--episodes", 2, "--seed=7"),
        *("--config.duration_s", 100, "--json", "--sumo-output=output"),
        cwd=tmp_path,
    )
    results = json.loads(process.stdout)["controllers"]
    assert list(results) == ["fixed", "max-wave"]
    for name, result in results.items():
        delays_s = [
            fmean(
                float(trip.get("timeLoss")) + float(trip.get("departDelay"))
                for trip in ElementTree.parse(tmp_path / f"output/{name}/{seed}/tripinfo.xml").iter(
                    "tripinfo"
                )
            )
            for seed in (7, 8)
        ]
        assert result["delay_s"]["mean"] == pytest.approx(fmean(delays_s))
        assert result["paper_wait_s"]["ci95"] > 0
        assert len(read_signal_states(tmp_path / f"output/{name}/8/signals.xml")["B1"]) == 100


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --config=tsc/papr --workdir=run", "tsc/paper"),
        ("train --config=tsc/paper --workdir=run --config.sead=1", "did you mean seed"),
        ("train --config=tsc/paper --config.seed --workdir=run", "needs a value"),
        ("train --config=tsc/paper", "--workdir"),
        ("train --config=tsc/paper --workdir=run --coordinator=auto", "remove --coordinator"),
        (
            "train --config=tsc/paper --workdir=run --config.scenario=missing.sumocfg",
            "missing.sumocfg",
        ),
        (
            "train --config=tsc/paper --workdir=run --config.replay.path=missing",
            "no replay dataset",
        ),
        ("train --config=tsc/paper --workdir=run --config.replay.seed=10", "seed 10 was used"),
        ("train --config=tsc/paper --workdir=run --config.evaluation.baselines=fixd", "'fixd'"),
        ("tsc collect missing.sumocfg --out=dataset", "missing.sumocfg"),
        ("tsc collect paper --out=dataset --episodes=0", "more than 0"),
        ("tsc collect paper --out=dataset --backend=traci --sumo-binary=sumi", "not an executable"),
        ("tsc evaluate paper --controller=maxpressure", "max-pressure"),
        ("tsc evaluate paper --controller=fixed --config.seed=7", "no effect"),
        ("tsc evaluate paper --controller=fixed --demand-scale=1e-9 --episodes=1", "no vehicle"),
        ("tsc evaluate paper --controller=fixed --protocol=resko", "one of safe, paper, resco"),
        ("tsc evaluate paper --controller=fixed --config.timing.yellow_s=1", "unless the protocol"),
        ("tsc play paper --controller=fixed --out=video.avi", "must end in .mp4"),
        ("tsc play paper --controller=fixed,max-wave --gui", "one controller"),
        ("tsc evaluate paper --controller=.", "not a run directory"),
        ("tsc evaluate paper --controller=fixed --episods=3", "--episods"),
    ],
)
def test_user_error_gives_one_line_and_status_2_and_writes_nothing(
    tmp_path, monkeypatch, capfd, command, message
):
    monkeypatch.chdir(tmp_path)
    exit_status = main(command.split())
    stdout, stderr = capfd.readouterr()  # includes the output of worker processes
    assert (exit_status, stdout) == (2, "")
    [line] = stderr.splitlines()
    assert message in line
    assert list(tmp_path.iterdir()) == []


def test_gui_without_display_is_a_user_error():
    flags = ["--controller=fixed", "--gui"]
    process = run_cli_subprocess("tsc", "play", "paper", *flags, env=os.environ | {"DISPLAY": ""})
    assert (process.returncode, process.stdout) == (2, "")
    [line] = process.stderr.splitlines()
    assert "no display" in line


def test_scenario_file_without_sumo_is_a_user_error(tmp_path):
    sumocfg = write_paper_files(tmp_path)
    for module in ("libsumo", "sumolib"):
        (tmp_path / f"{module}.py").write_text("raise ImportError('absent')")
    process = run_cli_subprocess(
        "tsc", "inspect", sumocfg, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert (process.returncode, "SUMO is not installed" in process.stderr) == (2, True)


def test_missing_system_library_error_lists_the_documented_apt_packages(tmp_path):
    (tmp_path / "libsumo.py").write_text(
        "raise ImportError('libGL.so.1: cannot open shared object file: No such file')"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    process = run_cli_subprocess("tsc", "evaluate", "paper", "--controller=fixed", env=environment)
    assert process.returncode == 2
    libraries = re.fullmatch(r".*libGL.*sudo apt-get install -y (.*)\n", process.stderr)[1]
    root = Path(__file__).parents[3]
    assert f'sumo_apt_packages="{libraries}"' in (root / "scripts/sumo_libraries.sh").read_text()
    assert f"apt-get install -y {libraries}" in (root / "docs/installation.md").read_text()


@pytest.mark.parametrize(
    ("backend", "target", "signal_number", "expected_status"),
    [
        ("libsumo", "group", signal.SIGINT, 130),
        ("libsumo", "parent", signal.SIGTERM, 143),
        ("libsumo", "parent", signal.SIGKILL, -9),
        ("libsumo", "worker", signal.SIGSEGV, 1),
        ("traci", "parent", signal.SIGKILL, -9),
        ("traci", "worker", signal.SIGKILL, 1),
    ],
)
def test_interrupted_collection_leaves_no_process_or_file(
    tmp_path, backend, target, signal_number, expected_status
):
    (temporary_directory := tmp_path / "tmp").mkdir()
    command = [*INTERRUPTIBLE, "tsc", "collect", "paper", f"--backend={backend}", "--workers=2"]
    with psutil.Popen(
        [*command, f"--out={tmp_path / 'dataset'}"],
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        while not any("signal_replay" in names for _, names, _ in os.walk(temporary_directory)):
            assert process.poll() is None
            time.sleep(0.05)
        if target == "group":
            os.killpg(process.pid, signal_number)
        elif target == "parent":
            process.send_signal(signal_number)
        else:
            workers = (c for c in process.children() if "LokyProcess" in str(c.cmdline()))
            next(workers).send_signal(signal_number)
        # Every descendant holds this pipe or is killed before one that does.
        stderr = process.communicate(timeout=60)[1]

    assert process.returncode == expected_status
    assert "Traceback" not in stderr
    assert ("SUMO crashed" in stderr) == (target == "worker")
    orphans = [
        p
        for p in psutil.process_iter(["cmdline"])
        if str(temporary_directory) in str(p.info["cmdline"])
    ]
    assert psutil.wait_procs(orphans, timeout=10)[1] == []
    assert list(tmp_path.rglob("*")) == [temporary_directory]
