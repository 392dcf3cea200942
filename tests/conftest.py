import os
from pathlib import Path

import pytest
import submitit  # noqa: F401 (imported later, it would make absl close pytest's captured stderr)
from filelock import FileLock

import tsc
from launch.cli.main import main
from launch.performance import enable_compilation_cache
from tests.helpers import TRAIN_DETECTOR


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A directory that all xdist workers of this test session share."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory


@pytest.fixture(scope="session", autouse=True)
def private_cache(shared_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROADJAX_CACHE", str(shared_directory / "cache"))
        enable_compilation_cache()
        yield


@pytest.fixture(scope="module")
def single_worker():
    """Makes commands default to one SUMO worker, whose imports cost more than toy episodes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        yield


@pytest.fixture(scope="session")
def simulator():
    """The paper's scenario, with 200 s episodes."""
    config = tsc.default_config()
    config.duration_s = 200
    config.sumo.workers = 2
    with tsc.Simulator(config) as simulator:
        yield simulator


@pytest.fixture(scope="session")
def detector_run(shared_directory):
    """A small run on the synthetic dataset. Tests must not modify it."""
    with FileLock(shared_directory / "detector.lock"):
        assert main([*TRAIN_DETECTOR, f"--workdir={shared_directory / 'detector'}"]) == 0
    return shared_directory / "detector"


@pytest.fixture(scope="session")
def real_data():
    if "ROADJAX_DATA" not in os.environ:
        pytest.skip("ROADJAX_DATA does not name a directory of real data")
    return Path(os.environ["ROADJAX_DATA"])
