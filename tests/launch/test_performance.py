import os
import subprocess
import sys

import pytest

PROGRAM = """
import {first_import}, launch
launch.speed_up()
import jax
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda event, **_: print(event))
print(jax.jit(lambda x: x * 7)(6))
"""


def run_program(cache_directory, first_import="sys", **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"ROADJAX_CACHE": str(cache_directory), **variables}
    command = [sys.executable, "-c", PROGRAM.format(first_import=first_import)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert (process.stdout.split()[-1], process.stderr) == ("42", "")
    return process.stdout


@pytest.mark.parametrize("first_import", ["sys", "jax"])
def test_second_process_hits_compilation_cache_in_private_directory(tmp_path, first_import):
    assert "cache_hits" not in run_program(tmp_path, first_import)
    assert "cache_hits" in run_program(tmp_path, first_import)
    [directory] = tmp_path.iterdir()
    assert directory.stat().st_mode & 0o777 == 0o700


def test_jax_cache_directory_variable_takes_precedence(tmp_path):
    run_program(tmp_path / "roadjax", JAX_COMPILATION_CACHE_DIR=str(tmp_path / "jax"))
    assert [path.name for path in tmp_path.iterdir()] == ["jax"]


def test_unwritable_cache_directory_disables_cache(tmp_path):
    (tmp_path / "file").touch()
    assert "cache_misses" not in run_program(tmp_path / "file/cache")


def test_truncated_cache_entry_is_recompiled(tmp_path):
    run_program(tmp_path)
    for path in tmp_path.glob("*/*-cache"):
        path.write_bytes(path.read_bytes()[:10])
        path.with_name(path.name.replace("-cache", "-atime")).unlink()
    assert "cache_misses" in run_program(tmp_path)  # run_program asserts that stderr is empty
