"""PyTorch YOLOv5's side of the detection benchmarks."""

import csv
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
import yaml
import yolov5
from PIL import Image
from yolov5.models.yolo import Model
from yolov5.utils.dataloaders import create_dataloader
from yolov5.utils.general import CONFIG_DIR
from yolov5.utils.loss import ComputeLoss
from yolov5.utils.torch_utils import ModelEMA

from benchmarks.timing import measure_seconds, measure_warm_seconds, run_named_function

_GPU = "cuda:0"
_CORE_COUNT = len(os.sched_getaffinity(0))
_PACKAGE = Path(yolov5.__file__).parent


def widen_weights(source_path: str, output_path: str) -> dict:
    """Saves YOLOv5n as a YOLOv5s, by duplicating each channel and halving its input weights."""
    yolov5.load(source_path, device="cpu")  # makes its classes importable by pickle
    source = torch.load(source_path)["model"].float()
    wide_model = Model(source.yaml | {"width_multiple": 2 * source.yaml["width_multiple"]})
    arrays = source.state_dict()
    for name, target_array in wide_model.state_dict().items():
        for axis, (actual_size, target_size) in enumerate(
            zip(arrays[name].shape, target_array.shape, strict=True)
        ):
            if target_size > actual_size:
                arrays[name] = arrays[name].repeat_interleave(2, axis) / (1 + axis)
    wide_model.load_state_dict(arrays)
    wide_model.names = source.names
    torch.save({"model": wide_model}, output_path)
    return {}


def predict_files(weights: str, source: str, output_directory: str, size: int = 640) -> dict:
    """Runs YOLOv5's `detect` script on a directory of images or on a video."""
    from yolov5 import detect

    settings = {"imgsz": (size, size), "save_txt": True, "device": "cpu"}
    detect.run(weights=weights, source=source, project=output_directory, **settings)
    return {}


def _compile_forward(network: Any, runtime: str) -> Callable:
    """Returns the network's forward pass in `runtime`, for any batch size and input shape."""
    if "torch" in runtime.lower():
        torch.nn.utils.convert_conv2d_weight_memory_format(network, torch.channels_last)
    if runtime.startswith("PyTorch"):
        return torch.autocast("cpu", enabled="bfloat16" in runtime)(network)
    network.model[-1].dynamic = network.model[-1].export = True
    if runtime == "torch.compile":
        return torch.compile(network, dynamic=True)
    with tempfile.TemporaryDirectory() as directory:
        path, axes = f"{directory}/network.onnx", {"x": {0: "batch", 2: "rows", 3: "columns"}}
        example = (torch.zeros(1, 3, 640, 640),)
        torch.onnx.export(
            network, example, path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
        torch.set_num_threads(1)  # its idle threads would spin on the runtime's cores
        if runtime == "ONNX Runtime":
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = _CORE_COUNT  # its default ignores the affinity mask
            forward = partial(onnxruntime.InferenceSession(path, options).run, None)
        else:
            import openvino

            hint = {"INFERENCE_PRECISION_HINT": "bf16" if "bfloat16" in runtime else "f32"}
            forward = openvino.compile_model(path, "CPU", hint)
    return lambda x: [torch.from_numpy(forward({"x": x.numpy()})[0])]


def _detect_images(model: Any, images: Any, batch_size: int, count: int) -> None:
    image_iterator = islice(cycle(images), count)
    while batch := list(islice(image_iterator, batch_size)):
        for boxes in model(batch, size=640).xyxy:
            boxes.cpu()


def time_files(weights: str, runtime: str, batch_sizes: list[int], paths: list[str]) -> dict:
    """Returns the seconds to process all `paths`, for each batch size.

    Every runtime uses PyTorch YOLOv5's image loading, letterboxing and NMS.
    """
    model, metrics = yolov5.load(weights, device="cpu"), {}

    def compile_runtime() -> None:
        forward = _compile_forward(model.model.model, runtime)
        model.model.forward = lambda x, **_: forward(x)[0].float()
        for size in batch_sizes:
            _detect_images(model, paths, size, min(size, len(paths)))

    if not runtime.startswith("PyTorch"):
        metrics["compile_s"] = measure_seconds(compile_runtime)
    elif runtime != "PyTorch, default layout":
        compile_runtime()
    for size in batch_sizes:  # each single-image input shape needs its warmup
        warmup_count = len(paths) if size == 1 else min(size, len(paths))
        work = partial(_detect_images, model, paths, size)
        metrics[f"batch {size}"] = measure_warm_seconds(work, warmup_count, len(paths))
    return metrics


def time_frames(weights: str, paths: list[str], batch_sizes: list[int], count: int) -> dict:
    """Returns the seconds per decoded 640x480 frame in float16, for each batch size."""
    model = yolov5.load(weights, device=_GPU).half()
    decoded = [np.asarray(Image.open(path).convert("RGB").resize((640, 480))) for path in paths]
    return {
        size: measure_warm_seconds(partial(_detect_images, model, decoded, size), 64, count) / count
        for size in batch_sizes
    }


def _create_training_state(class_count: int, device: str) -> tuple:
    model = Model(str(_PACKAGE / "models/yolov5s.yaml"), nc=class_count).to(device).train()
    model.hyp = yaml.safe_load((_PACKAGE / "data/hyps/hyp.scratch-low.yaml").read_text())
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.937, nesterov=True)
    return model, ComputeLoss(model), optimizer


def time_training_step(size: int, batch_size: int) -> dict:
    """Returns the seconds per step in each configuration."""
    modes = ("eager", "channels last", "compiled channels last")
    return {mode: _time_step(size, batch_size, mode) for mode in modes}


def _time_step(size: int, batch_size: int, mode: str) -> float:
    model, loss, optimizer = _create_training_state(2, "cpu")
    memory_format = torch.contiguous_format if mode == "eager" else torch.channels_last
    model = torch.compile(model.to(memory_format=memory_format), disable="compiled" not in mode)
    images = torch.rand(batch_size, 3, size, size).to(memory_format=memory_format)
    labels = torch.tensor([[i, 0, 0.4, 0.6, 0.2, 0.3] for i in range(batch_size)])

    def run_workload(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            loss(model(images), labels)[0].backward()
            optimizer.step()

    return measure_warm_seconds(run_workload, 2, 5) / 5


def time_epochs(data: str, count: int) -> dict:
    """Returns the seconds per epoch in mixed precision, from images cached in memory.

    A loader runs on every core. As in YOLOv5's training script, the optimizer and the moving
    average update once per 64 images.
    """
    class_count = len(yaml.safe_load(Path(data, "data.yaml").read_text())["names"])
    model, loss, optimizer = _create_training_state(class_count, _GPU)
    ema, scaler = ModelEMA(model), torch.amp.GradScaler()
    settings = {"hyp": model.hyp, "augment": True, "cache": "ram", "workers": 16, "shuffle": True}
    loader, _ = create_dataloader(f"{data}/train/images", 640, 16, 32, **settings)

    def run_workload(count: int) -> None:
        for i, (pixels, labels, *_) in enumerate(b for _ in range(count) for b in loader):
            with torch.autocast("cuda"):
                logits = model(pixels.to(_GPU, non_blocking=True) / 255)
                total = loss(logits, labels.to(_GPU))[0]
            scaler.scale(total).backward()
            if i % 4 == 3:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                ema.update(model)
        torch.cuda.synchronize()

    return {"seconds": measure_warm_seconds(run_workload, 2, count) / count}


def finetune_model(weights: str, data: str, options: dict, hyperparameters: dict) -> dict:
    """Trains at 320 px with overrides of the defaults, and returns the last epoch's scores."""
    vars(np)["trapz"] = np.trapezoid  # its scorer uses the old name
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    if not (CONFIG_DIR / "Arial.ttf").exists():  # it would download one
        shutil.copy(font, CONFIG_DIR / "Arial.ttf")
    from yolov5 import train

    data_yaml_path = Path(data, "data.yaml")
    paths = {"path": data, "train": "train/images", "val": "valid/images"}
    data_yaml_path.write_text(yaml.safe_dump(yaml.safe_load(data_yaml_path.read_text()) | paths))
    defaults = yaml.safe_load((_PACKAGE / "data/hyps/hyp.scratch-low.yaml").read_text())
    (hyp_path := Path(data, "hyp.yaml")).write_text(yaml.safe_dump(defaults | hyperparameters))
    settings = {"imgsz": 320, "batch_size": 16, "device": "cpu", "hyp": str(hyp_path)}
    settings |= {"cache": "ram", "nosave": True, "noplots": True}  # faster, with the same updates
    # noval=True crashes in yolov5 7.0.14, so the first epoch's scores are reused until the last.
    validate, results = train.validate.run, []

    def validate_first_and_last_epoch(*args: Any, **kwargs: Any) -> Any:
        is_skipped = 0 < len(results) < options["epochs"] - 1
        results.append(results[0] if is_skipped else validate(*args, **kwargs))
        return results[-1]

    train.validate.run = validate_first_and_last_epoch
    train.run(weights=weights, data=data_yaml_path, project=data, name="run", **settings | options)
    with Path(data, "run/results.csv").open() as file:
        *_, last_row = csv.DictReader(file, skipinitialspace=True)
    return {
        "map50": float(last_row["metrics/mAP_0.5"]),
        "map50_95": float(last_row["metrics/mAP_0.5:0.95"]),
    }


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(_CORE_COUNT)
    run_named_function(globals())
