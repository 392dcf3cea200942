"""`roadjax report`: writes the HTML page, and the files of each table and chart."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import jinja2

from launch.report.charts import Chart
from launch.report.consistency import require_comparable_runs
from launch.report.plotting import render_chart
from launch.report.sections import Section, build_sections
from launch.report.study import read_study
from launch.report.tables import Table
from launch.runs import run_files
from roadjax_common.files import write_atomically

_PAGE_FILE = "report.html"
_OUTPUT_DIRECTORY = "report"
_MANIFEST_FILE = ".files.json"  # lists the files that the latest report wrote
_PRINTED_TABLES = (
    "missing",
    "code",
    "results",
    "differences",
    "rule_differences",
    "best",
    "unevaluated",
    "costs",
)


def write_report(
    workdir: Path, baseline: str | None = None, allow_mixed_code: bool = False
) -> tuple[dict, str]:
    """Writes the report into `workdir`, and returns the command's JSON document and text output.

    Args:
        workdir: The directory of a completed run, or of a sweep at any stage.
        baseline: The variant or controller to pair the others with. By default, the sweep's.
        allow_mixed_code: Whether to compare runs that different code versions trained.
    """
    study = read_study(workdir)
    require_comparable_runs(study, allow_mixed_code)
    if baseline is not None:
        study = study.replace_baseline(baseline)
    sections = list(build_sections(study))
    blocks = [block for section in sections for block in section.blocks]
    files = _render_files(blocks)
    _replace_files(workdir / _OUTPUT_DIRECTORY, files)
    page_path = workdir / _PAGE_FILE
    write_atomically(page_path, _render_page(workdir, sections, files))
    document = {
        "report": str(page_path),
        "failed": study.failures,
        "unfinished": study.unfinished_names,
        "tables": {block.name: block.to_dict() for block in blocks if isinstance(block, Table)},
    }
    return document, "\n\n".join([*_format_printed_tables(sections), f"Report: {page_path}"])


def _render_files(blocks: Iterable[Table | Chart]) -> dict[str, bytes]:
    files = {}
    for block in blocks:
        files[f"{block.name}.csv"] = block.to_csv().encode()
        if isinstance(block, Table):
            files[f"{block.name}.tex"] = block.to_latex().encode()
        else:
            for suffix, contents in render_chart(block).items():
                files[f"{block.name}.{suffix}"] = contents
    return files


def _replace_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Deletes the previous report's files, so that none is stale. Other files are preserved."""
    directory.mkdir(exist_ok=True)
    manifest_path = directory / _MANIFEST_FILE
    if manifest_path.exists():
        previous_names = run_files.read_json(manifest_path, set[str])
        for name in previous_names & {path.name for path in directory.iterdir()}:
            (directory / name).unlink()
    run_files.write_json(manifest_path, list(files))
    for name, contents in files.items():
        (directory / name).write_bytes(contents)


def _render_page(workdir: Path, sections: Sequence[Section], files: Mapping[str, bytes]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = _encode_base64
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    figure_paths = sorted((workdir / run_files.FIGURE_DIRECTORY).glob("*.png"))
    run_figures = {path.stem: path.read_bytes() for path in figure_paths}
    return template.render(
        name=workdir.resolve().name, sections=sections, files=files, run_figures=run_figures
    )


def _encode_base64(contents: bytes) -> str:
    return base64.b64encode(contents).decode()


def _format_printed_tables(sections: Iterable[Section]) -> Iterator[str]:
    for section in sections:
        tables = [
            block
            for block in section.blocks
            # A name can start with its section's number, as in "2_results".
            if isinstance(block, Table) and block.name.lstrip("0123456789_") in _PRINTED_TABLES
        ]
        if tables:
            yield f"{section.title}:"
            yield from (f"{table.to_text()}\n{table.caption}" for table in tables)
