import resource
import subprocess
import sys
import tempfile

import pytest

import tsc
from tests.helpers import TIMING, build_config

_PRINT_HEAP_GROWTH = """
import psutil
from tsc.sumo.runtime.heap import reserve_free_chunks

initial_bytes = psutil.Process().memory_info().vms
with reserve_free_chunks():
    print(psutil.Process().memory_info().vms - initial_bytes)
"""


@pytest.mark.skipif(
    resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY,
    reason="the stack size has a hard limit",
)
def test_unlimited_stack_does_not_exhaust_address_space():
    shell = 'ulimit -s unlimited && ulimit -v 1000000 && exec "$@"'
    command = ["bash", "-c", shell, "bash", sys.executable, "-c", _PRINT_HEAP_GROWTH]
    assert int(subprocess.check_output(command)) < 16 * 2**20


@pytest.mark.parametrize("backend", ["libsumo", "traci"])
def test_temporary_directory_may_contain_sumo_syntax(simulator, tmp_path, monkeypatch, backend):
    directory = tmp_path / "RUNTIME ${HOME},%41:80"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    controller = tsc.actuated(simulator.network, TIMING)
    config = build_config(duration_s=200.0, sumo__backend=backend, sumo__workers=1)
    with tsc.Simulator(config) as other_simulator:
        assert len(list(directory.iterdir())) == 1
        expected_s = simulator.measure_mean_delay_s(controller, [1])
        assert other_simulator.measure_mean_delay_s(controller, [1]) == expected_s
    assert list(directory.iterdir()) == []
