"""The pages of the current manual and of release 3fdcb0f, and their code blocks."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = ("tsc", "detect", "launch", "configs", "roadjax_common")
PAGE_PATHS = {
    path.stem: path
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
PAGES = {name: path.read_text() for name, path in PAGE_PATHS.items()}
# Variable and output directory names of the released examples, as the current manual spells them.
RENAMED_PLACEHOLDERS = {
    "found": "predictions",
    "logger": "behavior_policy",
    "logs": "replay",
    "look": "inspection",
    "picture": "image",
    "runs/from_logs": "runs/offline",
    "shown": "outputs",
}


def read_released_pages():
    text = Path(__file__).with_name("manual_3fdcb0f.md").read_text()
    for released_name, current_name in RENAMED_PLACEHOLDERS.items():
        text = re.sub(rf"(?<![\w./-]){released_name}\b", current_name, text)
    return dict(section.split("\n", 1) for section in text.split("\n## ")[1:])


RELEASED_PAGES = read_released_pages()


def find_code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def parse_commands(text, program="roadjax"):
    """Returns the arguments of each invocation of `program` in the shell blocks of `text`."""
    lines = "".join(find_code_blocks(text, "sh")).replace("\\\n", "").splitlines()
    commands = (shlex.split(line.removeprefix("./run "), comments=True) for line in lines)
    return [arguments for name, *arguments in commands if name == program]


def parse_example_files(text):
    """Returns the source and the subsequent commands of each file that `text` says to save."""
    pattern = r"as `(\w+\.py)`:\n\n```python\n(.*?)```(.*?```sh\n.*?```)"
    matches = re.findall(pattern, text, re.DOTALL)
    return {name: (source, parse_commands(commands)) for name, source, commands in matches}


def write_example_files(directory):
    """Writes the plug-in files of docs/extending.md."""
    for name, (source, _) in parse_example_files(PAGES["extending"]).items():
        (directory / name).write_text(source)
