"""The commands and Python examples of the current and the released manual run."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from detect.data.formats.discovery import read_labels
from detect.data.images import decode_image
from launch import config_loader
from launch.cli.main import split_overrides
from launch.cli.parser import build_parser
from tests.helpers import run_json, unpack_stored_archive, write_grid_scenario
from tests.image_datasets import write_file
from tests.manual.pages import (
    PAGES,
    RELEASED_PAGES,
    find_code_blocks,
    parse_commands,
    write_example_files,
)
from tests.torch_files import write_checkpoint
from tests.videos import write_video

pytestmark = pytest.mark.usefixtures("single_worker")
# These flags need a cluster, a camera or another SUMO installation, and have separate tests.
EXTERNAL_RESOURCE_PATTERN = re.compile(r"--executor=slurm|--coordinator|camera:|--sumo-binary")
TRAINING_COMMANDS = ("train", "sweep")
SMALL_SETTINGS = {
    "tsc": "nfqi.updates=4 nfqi.round_updates=2 replay.episodes=2 validation.episodes=0 "
    "evaluation.episodes=2 evaluation.baselines=fixed duration_s=30",
    "detect": "train.epochs=1 train.batch_size=2 data.size=96 model.width=0.125",
}


def select_command_pages():
    """Returns the current pages with commands, and released pages with a command not in those."""
    pages = {name: text for name, text in PAGES.items() if parse_commands(text)}
    del pages["extending"]  # test_extending.py runs its commands
    current_commands = parse_commands("\n".join(pages.values()))
    for name, text in RELEASED_PAGES.items():
        if any(arguments not in current_commands for arguments in parse_commands(text)):
            pages[f"3fdcb0f-{name}"] = text
    return pages


COMMAND_PAGES = select_command_pages()


def collect_distinct_sources(page, language="python"):
    """Returns a page's code by version. The released code is included only if it differs."""
    current, released = (
        "\n".join(find_code_blocks(pages[page], language)) for pages in (PAGES, RELEASED_PAGES)
    )
    if ast.dump(ast.parse(released)) == ast.dump(ast.parse(current)):
        return {"current": current}
    return {"current": current, "3fdcb0f": released}


def parametrize_examples(page):
    sources = collect_distinct_sources(page)
    return pytest.mark.parametrize("source", sources.values(), ids=list(sources))


def shrink_command(arguments):
    """Returns `arguments` with overrides that reduce the command to a few seconds."""
    if arguments[0] == "tsc" and arguments[1] != "inspect":
        return [*arguments, "--duration=20", *["--episodes=1"] * (arguments[1] != "play")]
    if arguments[0] not in TRAINING_COMMANDS:
        return arguments
    settings = SMALL_SETTINGS["detect" if "=detect/" in arguments[1] else "tsc"]
    if "=tsc/pretrain" in arguments[1]:
        settings = settings.replace("duration_s=30", "towns.decisions=8")
    if "=tsc/ppo" in arguments[1]:  # it has no initial dataset
        settings = settings.replace("replay.episodes=2", "")
    if re.search(r"policy\.controller|=tsc/rules_sweep", " ".join(arguments)):  # no training
        settings = " ".join(re.findall(r"(?:evaluation\.|duration_s)\S+", settings))
    if any("replay.path" in argument for argument in arguments):
        settings = settings.replace("=30", "=20").replace("replay.episodes=2", "")
    return [*arguments, *(f"--config.{setting}" for setting in settings.split())]


@pytest.fixture
def example_files(tmp_path, monkeypatch, detector_run):
    """Changes to a directory with small substitutes for the files that the commands name."""
    monkeypatch.chdir(tmp_path)
    write_grid_scenario(tmp_path, lanes=1, size=2).rename("city.sumocfg")
    shutil.copy("city.sumocfg", "cologne3.sumocfg")
    write_example_files(tmp_path)
    samples = read_labels("synthetic:cabins").splits["val"][:9]
    for index, sample in enumerate(samples):
        split = ["train", "val", "test"][index % 3]
        image_path = write_file(tmp_path / f"DATA/{split}/{index}.png", sample.read_bytes())
        write_file(image_path.with_suffix(".txt"), "phone .5 .5 .2 .2\ndrinking .2 .2 .2 .2")
    write_video("drive.mp4", [np.asarray(decode_image(samples[0].read_bytes()))] * 3, [0, 0.1, 0.2])
    (sweep_source,) = find_code_blocks(PAGES["sweeps"], "python")
    write_file(tmp_path / "mine.py", sweep_source.replace('"tuned"', '"fixed"'))
    shutil.copytree(detector_run, "runs/mine")
    shutil.copytree(unpack_stored_archive(tmp_path / "stored") / "signals", "runs/paper")
    for name, target in {"behaviour": "DATA", "coco_val80": "DATA", "photos": "DATA/val"}.items():
        Path(name).symlink_to(target)
    Path("yolov5n.pt").symlink_to(detector_run)


@pytest.mark.parametrize("page", COMMAND_PAGES)
@pytest.mark.usefixtures("example_files")
def test_commands_run(page, capsys):
    """Validates each training command and substitutes a stored run; runs the other commands."""
    if page.startswith("tutorial"):
        exec("\n".join(find_code_blocks(PAGES[page], "python")), {})
    for arguments in parse_commands(COMMAND_PAGES[page]):
        parser_arguments, overrides = split_overrides(arguments)
        flags = build_parser().parse_args(parser_arguments)
        if arguments[0] == "train":
            task = config_loader.resolve_config(flags.config, overrides).task
            stored_run = {"tsc": "stored/signals", "detect": "yolov5n.pt"}[task]
            shutil.copytree(stored_run, flags.workdir, dirs_exist_ok=True)
        elif arguments[0] == "sweep":
            # The substitute weights are an eca_5, which would make the variant v6 equal to eca_5.
            if (flag := "--config.model.weights=yolov5n.pt") in arguments:
                weights_path = write_checkpoint(Path("plain.pt"))
                arguments[arguments.index(flag)] = f"--config.model.weights={weights_path}"
            assert run_json(capsys, *arguments, "--workdir=unused", "--list")[0]["points"]
            shutil.copytree("stored/sweep", flags.workdir, dirs_exist_ok=True)
        elif not EXTERNAL_RESOURCE_PATTERN.search(" ".join(arguments)):
            assert run_json(capsys, *shrink_command(arguments))[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        page
        for page, text in COMMAND_PAGES.items()
        if not page.startswith("tutorial")
        and any(arguments[0] in TRAINING_COMMANDS for arguments in parse_commands(text))
    ],
)
@pytest.mark.usefixtures("example_files")
def test_training_commands_run_with_small_settings(page, capsys):
    for index, arguments in enumerate(parse_commands(COMMAND_PAGES[page])):
        if EXTERNAL_RESOURCE_PATTERN.search(" ".join(arguments)):
            continue
        if "=detect/paper_sweep" in arguments[1]:  # ten architectures would compile for an hour
            continue
        if arguments[0] in TRAINING_COMMANDS:
            flags = [f"--workdir=runs/{index}", *["--seeds=1"] * (arguments[0] == "sweep")]
            assert run_json(capsys, *shrink_command(arguments), *flags)[0]
        elif arguments[:2] == ["tsc", "collect"]:
            run_json(capsys, *shrink_command(arguments))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page.startswith("tutorial")])
def test_tutorial_runs_unchanged_in_empty_directory(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for block in re.finditer(r"```(sh|python)\n(.*?)```", PAGES[page], re.DOTALL):
        if block[1] == "python":
            exec(block[2], {})
        for arguments in parse_commands(block[0]):
            assert run_json(capsys, *arguments)[0]


@parametrize_examples("python")
def test_python_examples_run_as_script(source, tmp_path):
    (tmp_path / "example.py").write_text(source)
    output = subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path, text=True)
    delay_s, delay_over_first_s, map50 = map(float, output.split())
    assert delay_over_first_s < 0 < delay_s
    assert 0 <= map50 <= 1


def test_released_inference_examples_equal_current_examples():
    """The video tests run the current `py` blocks, which then cover the released ones."""
    assert len(collect_distinct_sources("python", language="py")) == 1


@parametrize_examples("pretrained")
def test_roadside_example_serves_occupied_lane(source, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_json(capsys, "tsc", "inspect", write_grid_scenario(tmp_path, lanes=1), "--save=city.json")
    exec(source, {})
    assert capsys.readouterr().out == "1 rrrrGGggrrrrGGgg\n"


def test_rule_and_scorer_examples_run_as_script(tmp_path):
    (tmp_path / "example.py").write_text("\n".join(find_code_blocks(PAGES["rules"], "python")))
    assert float(subprocess.check_output([sys.executable, "example.py"], cwd=tmp_path)) > 0


@parametrize_examples("commands")
def test_example_config_file_resolves(source, tmp_path):
    config_path = write_file(tmp_path / "config.py", source)
    assert config_loader.resolve_config(str(config_path), {}).nfqi.k == 1


@parametrize_examples("sweeps")
def test_example_sweep_file_lists_30_runs(source, tmp_path, capsys):
    config_path = write_file(tmp_path / "sweep.py", source)
    flags = [f"--config={config_path}", f"--workdir={tmp_path}/out", "--list"]
    assert len(run_json(capsys, "sweep", *flags)[0]["points"]) == 2 * 3 * 5
