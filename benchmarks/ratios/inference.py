"""From files to boxes on the CPU, against PyTorch YOLOv5 and the runtimes that it exports to."""

import json
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.environment import build_peer_command, get_data_path
from benchmarks.processes import (
    ROADJAX,
    Measurement,
    add_cache_directory,
    build_process_layouts,
    build_script_command,
    measure_commands,
)
from benchmarks.ratios.rows import Row, select_fastest, split_by_configuration

_IMAGE_COUNT, _BATCH_SIZES = 32, (1, 4, 16)
_MAP_TOLERANCE = 0.005
_PYTORCH_VARIANTS = ("PyTorch, default layout", "PyTorch, channels last", "PyTorch in bfloat16")
_VARIANTS_BY_RUNTIME = {
    "ONNX Runtime": ("ONNX Runtime",),
    "OpenVINO": ("OpenVINO", "OpenVINO in bfloat16"),
    "torch.compile": ("torch.compile",),
}
_FASTEST_PRECISION = ", at the fastest precision"


def write_widened_weights(directory: Path) -> Path:
    """Writes a YOLOv5s equivalent to the trained YOLOv5n, so that NMS has a realistic load."""
    measure_commands(
        build_peer_command(
            "pytorch_yolov5",
            "widen_weights",
            get_data_path("weights/yolov5n.pt"),
            directory / "yolov5s.pt",
        )
    )
    return directory / "yolov5s.pt"


def _has_bfloat16() -> bool:
    """Returns whether the CPU has bfloat16 instructions; without them, float32 is faster."""
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def _evaluate_precision(precision: str) -> dict:
    """Returns the mAP of the trained YOLOv5n at `precision`."""
    weights = get_data_path("weights/yolov5n.pt")
    flags = [f"--model={weights}", f"--config.prediction.precision={precision}", "--json"]
    command = [*ROADJAX, "detect", "evaluate", str(get_data_path("coco_val80")), *flags]
    scores = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return {name: scores[name] for name in ("map50", "map50_95")}


def _measure_layouts(
    repeats: int, *sides: Mapping[str, Callable]
) -> list[dict[str, list[Measurement]]]:
    """Returns each side's time per image in every variant, batch size and process layout.

    Args:
        repeats: Number of repetitions.
        sides: For each side, {variant: function from image paths to a command}.
    """
    paths = sorted(get_data_path("coco_val80/val2017").iterdir())[:_IMAGE_COUNT]
    results: list[dict[str, list[Measurement]]] = [defaultdict(list) for _ in sides]
    for _, (result, variants) in product(range(repeats), zip(results, sides, strict=True)):
        for variant, build_command in variants.items():
            for layout, commands in build_process_layouts(build_command, paths).items():
                timings = split_by_configuration(
                    [measure_commands(*commands)], f", {layout}, {variant}"
                )
                for name, [measurement] in timings.items():
                    result[name].append(measurement.divide_time(len(paths)))
    return results


def build_inference_rows(
    our_results: Mapping[str, Sequence[Measurement]],
    peer_results: Mapping[str, Sequence[Measurement]],
    reference: str,
    target: float | None,
    suffix: str = "",
) -> Iterator[Row]:
    """Yields a latency and a throughput row, each between the fastest eligible configurations."""
    for quantity, prefix in (("latency", "batch 1, one process"), ("throughput", "")):
        our_fastest, peer_fastest = (
            select_fastest({name: side[name] for name in side if name.startswith(prefix)})
            for side in (our_results, peer_results)
        )
        work = f"YOLOv5s from file to boxes, {quantity}, Python, warm{suffix}"
        yield Row(work, reference, target, our_fastest, peer_fastest)


def _build_our_variants(weights: Path) -> dict[str, Callable]:
    def build_command(precision: str, paths: Sequence[Path]) -> list:
        # On a CPU, a stream is processed one image at a time, whatever its batch size.
        command = build_script_command(
            "workloads.yolov5", "time_files", weights, precision, (1, _BATCH_SIZES[-1]), paths
        )
        return add_cache_directory(weights.parent, command)

    precisions = ["float32", "bfloat16"] if _has_bfloat16() else ["float32"]
    return {precision: partial(build_command, precision) for precision in precisions}


def _build_peer_variants(weights: Path, *runtimes: str) -> dict[str, Callable]:
    build_command = partial(build_peer_command, "pytorch_yolov5", "time_files", weights)
    return {
        runtime: partial(build_command, runtime, _BATCH_SIZES)
        for runtime in runtimes
        if _has_bfloat16() or "bfloat16" not in runtime
    }


def _select_float32(measurements: Mapping[str, list[Measurement]]) -> dict[str, list[Measurement]]:
    return {
        name: repetitions for name, repetitions in measurements.items() if "bfloat16" not in name
    }


def measure_pytorch_rows(repeats: int) -> Iterator[Row]:
    """Yields the rows against PyTorch, in float32 and at each side's fastest precision."""
    with tempfile.TemporaryDirectory() as directory:
        weights = write_widened_weights(Path(directory))
        variants = _build_our_variants(weights)
        our_results, peer_results = _measure_layouts(
            repeats, variants, _build_peer_variants(weights, *_PYTORCH_VARIANTS)
        )
    yield from build_inference_rows(
        _select_float32(our_results), _select_float32(peer_results), "PyTorch", 1.5
    )
    quality = (
        {precision: _evaluate_precision(precision) for precision in variants}
        if _has_bfloat16()
        else {}
    )
    meets_quality = all(
        scores[key] >= quality["float32"][key] - _MAP_TOLERANCE
        for scores in quality.values()
        for key in scores
    )
    for row in build_inference_rows(our_results, peer_results, "PyTorch", 2.0, _FASTEST_PRECISION):
        yield replace(row, quality=quality, meets_quality=meets_quality)


def measure_runtime_rows(repeats: int) -> Iterator[Row]:
    """Yields the rows against ONNX Runtime, OpenVINO and `torch.compile`."""
    with tempfile.TemporaryDirectory() as directory:
        weights = write_widened_weights(Path(directory))
        peers = (
            _build_peer_variants(weights, *variants) for variants in _VARIANTS_BY_RUNTIME.values()
        )
        our_results, *runtime_results = _measure_layouts(
            repeats, _build_our_variants(weights), *peers
        )
    for runtime, peer_results in zip(_VARIANTS_BY_RUNTIME, runtime_results, strict=True):
        yield from build_inference_rows(
            _select_float32(our_results), _select_float32(peer_results), runtime, None
        )
        if peer_results != _select_float32(peer_results):
            yield from build_inference_rows(
                our_results, peer_results, runtime, None, _FASTEST_PRECISION
            )


def _measure_command(weights: Path, paths: Sequence[Path], label: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:

        def create_directories(shard: Sequence[Path]) -> tuple[Path, Path]:
            """Returns a new source directory that holds `shard`, and an unused output path."""
            (source := Path(tempfile.mkdtemp(dir=directory), "images")).mkdir()
            for path in shard:
                shutil.copy(path, source)
            return source, source.with_name("out")

        def build_our_command(shard: Sequence[Path]) -> list:
            source, output_directory = create_directories(shard)
            flags = f"--model={weights}", f"--out={output_directory}"
            cache_directory = Path(directory, f"cache-{len(shard)}")  # one per layout
            return add_cache_directory(
                cache_directory, [*ROADJAX, "detect", "predict", source, *flags]
            )

        def build_pytorch_command(shard: Sequence[Path]) -> list:
            return build_peer_command(
                "pytorch_yolov5", "predict_files", weights, *create_directories(shard)
            )

        def measure_fastest(build_command: Callable) -> list[Measurement]:
            layouts = build_process_layouts(build_command, paths)
            return select_fastest(
                {name: [measure_commands(*commands)] for name, commands in layouts.items()}
            )

        builders = build_our_command, build_pytorch_command, build_our_command
        first_run, pytorch, second_run = map(measure_fastest, builders)
    yield Row(f"Predict {label}, command, first run", "PyTorch", None, first_run, pytorch)
    yield Row(f"Predict {label}, command, second run", "PyTorch", None, second_run, pytorch)


def measure_command_rows(_: int) -> Iterator[Row]:
    """Yields the rows for `detect predict`, with an empty and with a warm compilation cache."""
    with tempfile.TemporaryDirectory() as directory:
        weights = write_widened_weights(Path(directory))
        path = min(get_data_path("coco_val80/val2017").iterdir())
        yield from _measure_command(weights, [path], "1 image with YOLOv5s")
    paths = sorted(get_data_path("behaviour/valid/images").iterdir())
    label = f"{len(paths)} images with YOLOv5n"
    yield from _measure_command(get_data_path("weights/yolov5n.pt"), paths, label)
