"""A TPU admits one process, so a sweep's parent process must not initialize a JAX backend."""

import json
import subprocess
import sys

from tests.image_datasets import write_file
from tests.torch_files import write_checkpoint

# Each job is replaced by a copy of a finished run, so that the sweep proceeds to its report.
SWEEP_SCRIPT = """
import shutil, sys
from jax._src import xla_bridge
from launch.cli.main import main
from launch.sweep import local_executor
from launch.tasks.detect.inputs import digest_inputs

def copy_finished_run(executor, jobs, job_count):
    for job in jobs:
        for run in job.runs.values():
            shutil.copytree(sys.argv[1], run.workdir)
            assert digest_inputs(run.config)  # as a resumed sweep does
        yield job, job.workdir

local_executor.LocalExecutor.run_jobs, local_executor._list_accelerators = copy_finished_run, list
assert main(sys.argv[2:]) == 0
assert not xla_bridge.backends_are_initialized()
"""


def test_sweep_from_pt_file_and_run_directory_initializes_no_backend(detector_run, tmp_path):
    weights = {"file": write_checkpoint(tmp_path / "a.pt"), "run": detector_run}
    variants = {name: {"model.weights": str(path)} for name, path in weights.items()}
    config_path = write_file(
        tmp_path / "sweep_config.py",
        "import launch\nfrom launch.settings import load\n"
        "get_config = lambda: load('detect/finetune')[0]\n"
        f"get_sweep = lambda: launch.Sweep({variants}, seeds=[0])",
    )
    flags = f"--config={config_path}", "--config.data.path=synthetic:cabins", "--json"
    command = [sys.executable, "-c", SWEEP_SCRIPT, detector_run, "sweep", *flags]
    process = subprocess.run(
        [*command, f"--workdir={tmp_path / 'sweep'}"], capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["tables"]["results"]["Seeds"] == {"file": 1, "run": 1}


def test_list_imports_and_traces_a_plugin_in_another_process(tmp_path):
    plugin_source = "import jax\nprint(jax.devices())\ndef create(network, timing):\n    1 / 0"
    write_file(tmp_path / "mine.py", plugin_source)
    flags = "--config=tsc/quickstart", "--config.evaluation.baselines=mine.py:create", "--seeds=1"
    script = "import sys\nfrom launch.cli.main import main\nstatus = main(sys.argv[1:])\n"
    script += "print(status, 'jax' in sys.modules)"
    command = [sys.executable, "-c", script, "sweep", *flags, "--list", "--workdir=sweep"]
    process = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path)
    assert process.stdout == "2 False\n", process.stderr
    assert process.stderr.endswith("mine.py:4: ZeroDivisionError: division by zero\n")
