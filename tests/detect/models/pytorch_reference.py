"""Saves PyTorch YOLOv5's weights, outputs, losses and gradients. It runs in PyTorch's environment.

usage: pytorch_reference.py VERSION BATCH.npz OUTPUT.npz
"""

import sys
from pathlib import Path

import numpy as np
import torch
import yaml
import yolov5
from yolov5.models.yolo import Model
from yolov5.utils.loss import ComputeLoss

version, batch_path, output_path = sys.argv[1:]
package_directory, batch = Path(yolov5.__file__).parent, np.load(batch_path)
model_yaml = yaml.safe_load((package_directory / "models/yolov5s.yaml").read_text())
if version == "v5.0":
    backbone = model_yaml["backbone"]
    backbone[0][2:], backbone[4][1] = ["Focus", [64, 3]], 9
    backbone[8][1:], backbone[9][1:] = [1, "SPP", [1024, [5, 9, 13]]], [3, "C3", [1024, False]]

torch.manual_seed(0)
model = Model(model_yaml, nc=2)
model.hyp = yaml.safe_load((package_directory / "data/hyps/hyp.scratch-low.yaml").read_text())
for layer in model.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        for tensor, low, high in (
            (layer.weight, 0.5, 1.5),
            (layer.bias, -0.5, 0.5),
            (layer.running_mean, -0.1, 0.1),
            (layer.running_var, 0.1, 0.3),
        ):
            torch.nn.init.uniform_(tensor, low, high)
arrays = {f"weights/{name}": value.numpy().copy() for name, value in model.state_dict().items()}

images = torch.from_numpy(batch["images"]).permute(0, 3, 1, 2)
with torch.no_grad():
    arrays["candidates"] = model.eval()(images)[0].numpy()
logits = model.train()(images)
total_loss, losses = ComputeLoss(model)(logits, torch.from_numpy(batch["targets"]))
total_loss.backward()
arrays |= {f"logits/{i}": level.detach().numpy() for i, level in enumerate(logits)}
arrays |= {f"gradients/{name}": value.grad.numpy() for name, value in model.named_parameters()}
np.savez(output_path, losses=losses.numpy(), **arrays)
