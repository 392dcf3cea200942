"""The manual's links, paths, names, settings and flags agree with the code."""

import argparse
import ast
import pkgutil
import re
import sys

import pytest

import detect
import tsc
from launch.cli.parser import build_parser
from roadjax_common.settings import flatten_settings
from scripts import generate_settings_reference
from tests.manual.pages import (
    PACKAGES,
    PAGE_PATHS,
    PAGES,
    RELEASED_PAGES,
    ROOT,
    parse_commands,
)

SOURCE_DIRECTORIES = (*PACKAGES, "tests", "scripts", "benchmarks")
ALL_TEXT = "\n".join([*PAGES.values(), *RELEASED_PAGES.values()])


def find_anchors(text):
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", text, flags=re.DOTALL), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_flags(parser):
    """Yields the long options of `parser` and of its subcommands."""
    for action in parser._actions:
        yield from (option for option in action.option_strings if option.startswith("--"))
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from find_flags(subparser)


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", PAGES[page]):
        path = PAGE_PATHS[page].parent / target if target else PAGE_PATHS[page]
        assert path.exists(), target
        assert not anchor or anchor in find_anchors(path.read_text()), f"{target}#{anchor}"


def test_readme_links_to_every_page():
    unlinked_pages = [name for name in PAGES if f"{name}.md)" not in PAGES["README"]]
    assert unlinked_pages == ["README"]


def test_repository_paths_in_manual_exist():
    directories = "|".join(SOURCE_DIRECTORIES)
    text = "\n".join(text for name, text in PAGES.items() if name != "CHANGELOG")
    paths = re.findall(rf"`((?:{directories})/[\w/]*(?:\.\w+|/))`", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_pages_cited_by_source_files_exist():
    citations = {
        citation
        for directory in SOURCE_DIRECTORIES
        for path in (ROOT / directory).rglob("*.py")
        for citation in re.findall(r"\bdocs/([\w-]+)\.md(?:#([\w-]+))?", path.read_text())
    }
    assert citations
    for page, anchor in citations:
        assert anchor in ["", *find_anchors(PAGES[page])]


def test_builtin_configs_in_manuals_exist():
    names = set(re.findall(r"`((?:tsc|detect)/\w+)`", ALL_TEXT))
    assert {"tsc/paper", "detect/eca_1"} <= names
    for name in names:
        assert (ROOT / f"configs/{name}.py").exists()


def test_python_names_in_manuals_resolve():
    names = set(re.findall(r"`((?:tsc|detect|launch)(?:\.\w+)+)", ALL_TEXT))
    names.remove("tsc.roadside")  # the name of a logger
    resolved = {name: pkgutil.resolve_name(name) for name in names}
    assert callable(resolved["tsc.nfqi.step"])
    assert callable(resolved["detect.training.step"])


def test_setting_keys_in_manual_exist():
    valid_keys = {
        *flatten_settings(tsc.default_config()),
        *flatten_settings(detect.default_config()),
    }
    section_pattern = "|".join({key.partition(".")[0] for key in valid_keys if "." in key})
    keys = set(re.findall(rf"`(?:--config\.)?((?:{section_pattern})\.[a-z_.]+)[`=]", ALL_TEXT))
    assert {"nfqi.k", "policy.aging.threshold_s"} <= keys
    file_names = {"events.csv", "policy.json", "ppo.py", "train.txt"}
    sections = {key.rpartition(".")[0] for key in valid_keys}
    assert keys - valid_keys - sections - {"jax.eval_shape", "jax.jit"} <= file_names


def test_command_reference_lists_every_flag():
    documented_flags = set(re.findall(r"--\w[\w-]*", PAGES["commands"]))
    documented_flags.remove("--logdir")  # TensorBoard's
    assert documented_flags == set(find_flags(build_parser()))


def test_settings_reference_is_up_to_date():
    assert PAGES["settings"] == generate_settings_reference.render_page(), (
        "run scripts/generate_settings_reference.py"
    )


@pytest.mark.parametrize("library", [tsc, detect])
def test_settings_reference_has_every_default(library):
    source = (ROOT / library.__name__ / "config.py").read_text()
    entries = generate_settings_reference.parse_entries(source)
    documented = {key: ast.literal_eval(default) for key, default, _ in entries if default}
    assert documented == flatten_settings(library.default_config())


def test_setting_description_is_preceding_block_or_trailing_comment():
    source = """
def default_config():
    config = ConfigDict()
    config.train = train = ConfigDict()  # Training.
    # Number of
    # epochs.
    train.epochs = 1_000
    train.color = "#fff"  # Line color.
"""
    assert list(generate_settings_reference.parse_entries(source)) == [
        ("train", None, "Training."),
        ("train.epochs", "1_000", "Number of epochs."),
        ("train.color", '"#fff"', "Line color."),
    ]
    with pytest.raises(ValueError, match=r"train\.rate on line 9 has no comment"):
        list(generate_settings_reference.parse_entries(source + "    train.rate = 0.1\n"))


def test_promise_of_equal_weights_after_resume_is_limited_to_cpus():
    paragraphs = (paragraph for text in PAGES.values() for paragraph in text.split("\n\n"))
    promises = [text for text in paragraphs if re.search(r"same\s+weights", text)]
    assert len(promises) >= 2
    assert [text for text in promises if not ("CPU" in text and "GPU" in text)] == []


def test_benchmark_commands_are_accepted(monkeypatch):
    parse_args = argparse.ArgumentParser.parse_args

    def parse_args_and_exit(parser):
        parse_args(parser)
        sys.exit(0)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_args_and_exit)
    commands = [arguments for arguments in parse_commands(ALL_TEXT, "python") if "-m" in arguments]
    assert commands
    for _, module, *flags in commands:
        monkeypatch.setattr(sys, "argv", [module, *flags])
        entry_point = "benchmarks.__main__" if module == "benchmarks" else module
        with pytest.raises(SystemExit, match=r"^0$"):
            pkgutil.resolve_name(f"{entry_point}:main")()
