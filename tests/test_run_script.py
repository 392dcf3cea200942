"""./run in a copy of the checkout, with stubs for interpreters, package managers and the loader."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tsc.sumo.runtime.installation import SYSTEM_LIBRARIES

ROOT = Path(__file__).parents[1]
UTILITIES = "cat cksum cp dirname env find flock grep head mkdir mv readlink rm sed sh sort touch"
UTILITIES += " tr true xargs"
PYTHON_STUB = r"""
case "$*" in
-I*) echo "$0" ;;
"-m venv"*)
    site="$3/lib/python3.14/site-packages"
    mkdir -p "$3/bin" "$site/pip" "$site/libsumo.libs" "$site/eclipse_sumo.libs"
    for name in python pip3.14 uv; do cp "$STUBS/python" "$3/bin/$name"; done
    echo "pip 26.0 from $site/pip (python 3.14)" >"$3/bin/pip3.14.version"
    echo "$0" >"$3/interpreter" ;;
--version) cat "$0.version" ;;
"-m pip config list") echo "${PIP_CONFIGURATION:-}" ;;
*" -e "*) eval "${ON_INSTALL:-}" ;;
esac
"""
STUB_SOURCES = {
    "python": PYTHON_STUB,
    "broken": "exit 127",
    "python3.15": r"""
        case "$*" in
        -I*) exit 1 ;;
        *--target*) mkdir -p "$7/bin" && cp "$STUBS/uv" "$7/bin" ;;
        esac""",
    "uv": r"""
        [ "$1" = python ] || exit 0
        [ -z "${IS_OFFLINE:-}" ] || exit 1
        mkdir -p "$4/cpython-3.14.8/bin" && cp "$STUBS/python" "$4/cpython-3.14.8/bin/python3.14"
        """,
    "conda": r"""
        mkdir -p "$5/bin" "$5/lib" && cp "$STUBS/python" "$5/bin/python3"
        echo conda >"$5/lib/libGL.so.1"; echo conda >"$5/lib/libGLX.so.0"
        """,
    # libGLX is a dependency of libGL, so the loader names it only once libGL is present.
    "ldd": r"""
        [ -e "$HOME/no-libraries" ] || exit 0
        for name in libGL.so.1 libGLX.so.0; do
            [ -e "${1%/*}.libs/$name" ] || { printf '\t%s => not found\n' $name; break; }
        done""",
    "apt-get": r"""
        [ -z "${IS_OFFLINE:-}" ] || exit 100
        case "$*" in
        install*) [ -n "${IS_DPKG_STALE:-}" ] || rm "$HOME/no-libraries" ;;
        *download*) touch "$7_1_amd64.deb" ;;
        esac""",
    "dpkg": r"""
        mkdir -p "$3"
        case $2 in
        libgl1_*) echo apt >"$3/libGL.so.1.7.0"; cp -s "$PWD/$3/libGL.so.1.7.0" "$3/libGL.so.1" ;;
        libglx0_*) echo apt >"$3/libGLX.so.0" ;;
        esac""",
    "id": 'echo "${USER_ID:-1000}"',
    "sudo": '[ "$1" = -n ] && shift && exec "$@"',
}


class Machine:
    """A home directory, a PATH and a checkout, all under a path with a space."""

    def __init__(self, directory):
        self.home = directory / "home directory"
        self.checkout = self.home / "checkout"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        for name in ("run", ".python-version", "pyproject.toml", "constraints.txt"):
            shutil.copy(ROOT / name, self.checkout)
        for name in ("stubs", "bin", "shims"):
            (self.home / name).mkdir()
        for name, source in STUB_SOURCES.items():
            path = self.home / "stubs" / name
            path.write_text(f'#!/bin/sh\necho "${{0##*/}} $*" >>"$HOME/calls"\n{source}\n')
            path.chmod(0o755)
        for name in UTILITIES.split():
            (self.home / "bin" / name).symlink_to(shutil.which(name))
        self.add_programs("ldd", "id")

    def add_programs(self, *names, stub=None, directory="bin"):
        for name in names:
            shutil.copy(self.home / "stubs" / (stub or name), self.home / directory / name)

    def start(self, *command, **variables):
        variables |= {"HOME": str(self.home), "STUBS": str(self.home / "stubs")}
        variables["PATH"] = f"{self.home}/shims:{self.home}/bin"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [self.checkout / "run", *(command or ["cat"])],
            env=variables,
            text=True,
            start_new_session=True,
            **pipes,
        )

    def run(self, expected_status=0, **variables):
        """Returns stderr, after checking that the command got all of stdin and stdout."""
        process = self.start(**variables)
        stdout, stderr = process.communicate("input", timeout=60)
        assert process.returncode == expected_status, stderr
        assert stdout == ("" if expected_status else "input")
        return stderr

    def find_calls(self, text):
        return [line for line in (self.home / "calls").read_text().splitlines() if text in line]

    def get_interpreter(self):
        return (self.checkout / ".venv/interpreter").read_text().strip()

    def read_private_libraries(self):
        paths = self.checkout.glob(".venv/lib/python3.14/site-packages/*.libs/*")
        return {f"{path.parent.name}/{path.name}": path.read_text().strip() for path in paths}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def python_machine(machine):
    machine.add_programs("python3.14", stub="python")
    return machine


@pytest.fixture
def headless_machine(python_machine):
    (python_machine.home / "no-libraries").touch()
    return python_machine


def test_second_run_is_silent_and_starts_no_installer(python_machine):
    assert "installing roadjax" in python_machine.run()
    (python_machine.home / "calls").unlink()
    assert python_machine.run() == ""
    assert [call.split()[0] for call in python_machine.find_calls("")] == ["ldd"]


def test_broken_shim_does_not_hide_a_later_interpreter(python_machine):
    python_machine.add_programs("python3.14", stub="broken", directory="shims")
    python_machine.run()
    assert python_machine.get_interpreter() == f"{python_machine.home}/bin/python3.14"


@pytest.mark.parametrize("program", ["micromamba", "mamba", "conda"])
def test_python_comes_from_conda_forge_only(machine, program):
    machine.add_programs(program, stub="conda")
    assert f"from conda-forge with {program}" in machine.run()
    [call] = machine.find_calls(" create ")
    assert call.endswith("--override-channels -c conda-forge python=3.14.*=*_cp314")
    assert machine.get_interpreter() == f"{machine.checkout}/.tools/conda-python/bin/python3"


def test_python_315_installs_uv_which_downloads_314(machine):
    machine.add_programs("python3", stub="python3.15")
    machine.add_programs("python3", "uv", "conda", stub="broken", directory="shims")
    assert "downloading Python 3.14" in machine.run()
    assert machine.get_interpreter().startswith(f"{machine.checkout}/.tools/uv-python/cpython-3.14")


def test_failed_python_download_names_the_fix(machine):
    machine.add_programs("uv")
    last_line = machine.run(expected_status=2, IS_OFFLINE="1").splitlines()[-1]
    assert "could not download Python 3.14" in last_line
    assert "PYTHON=" in last_line


def test_python_variable_takes_precedence(python_machine):
    python_machine.run(PYTHON=f"{python_machine.home}/stubs/python")
    assert python_machine.get_interpreter() == f"{python_machine.home}/stubs/python"


def test_python_variable_with_another_version_gives_one_line(machine):
    (machine.checkout / ".python-version").write_text("3.99\n")
    machine.add_programs("conda")
    [line] = machine.run(expected_status=2, PYTHON=sys.executable).splitlines()
    assert f"PYTHON={sys.executable} is not Python 3.99" in line


def test_private_pip_index_is_not_bypassed_by_uv(python_machine):
    python_machine.run(PIP_CONFIGURATION="global.index-url='file:///mirror'")
    assert [call.split()[0] for call in python_machine.find_calls(" -e ")] == ["python"]


def test_interrupted_first_installation_starts_again(python_machine):
    python_machine.run(expected_status=-9, ON_INSTALL="touch .venv/partial; kill -9 0")
    python_machine.run()
    assert not (python_machine.checkout / ".venv/partial").exists()


def test_changed_pins_update_the_environment_in_place(python_machine):
    python_machine.run()
    (python_machine.checkout / "constraints.txt").write_text("uv==1\n")
    python_machine.run()
    assert len(python_machine.find_calls(" -e ")) == 2
    assert len(python_machine.find_calls("-m venv")) == 1


def test_copied_checkout_gets_a_new_environment(python_machine):
    python_machine.run()
    python_machine.checkout = shutil.copytree(python_machine.checkout, python_machine.home / "copy")
    python_machine.run()
    assert len(python_machine.find_calls("-m venv")) == 2


def test_concurrent_runs_install_once(python_machine):
    os.mkfifo(fifo_path := python_machine.home / "fifo")
    first = python_machine.start("true", ON_INSTALL='cat "$HOME/fifo"')
    with fifo_path.open("w"):  # the first run is installing until this is closed
        second = python_machine.start("true")
        assert "waiting for another ./run" in second.stderr.readline()
    for process in (first, second):
        process.communicate(timeout=60)
        assert process.returncode == 0
    assert len(python_machine.find_calls(" -e ")) == 1


@pytest.mark.parametrize(("user_id", "prefix"), [("0", ""), ("1000", "sudo -n ")])
def test_privileged_user_gets_the_system_packages(headless_machine, user_id, prefix):
    headless_machine.add_programs("apt-get", "sudo")
    stderr = headless_machine.run(USER_ID=user_id)
    assert f"running {prefix}apt-get install {SYSTEM_LIBRARIES}\n" in stderr
    assert not (headless_machine.home / "no-libraries").exists()
    assert not headless_machine.find_calls("download")


@pytest.mark.parametrize(
    ("programs", "variables", "expected_source"),
    [
        (["apt-get", "dpkg"], {}, "apt"),
        (["apt-get", "dpkg"], {"USER_ID": "0", "IS_DPKG_STALE": "1"}, "apt"),
        (["apt-get", "conda"], {"IS_OFFLINE": "1"}, "conda"),
        (["conda"], {}, "conda"),
    ],
)
def test_libraries_are_copied_to_the_rpath(headless_machine, programs, variables, expected_source):
    headless_machine.add_programs(*programs)
    headless_machine.add_programs("sudo", stub="broken")
    assert "warning" not in headless_machine.run(**variables)
    assert headless_machine.read_private_libraries() == {
        f"{directory}.libs/{name}": expected_source
        for directory in ("libsumo", "eclipse_sumo")
        for name in ("libGL.so.1", "libGLX.so.0")
    }


def test_unavailable_libraries_warn_once_and_do_not_block_the_command(headless_machine):
    assert f"sudo apt-get install -y {SYSTEM_LIBRARIES}" in headless_machine.run()
    assert headless_machine.run() == ""
