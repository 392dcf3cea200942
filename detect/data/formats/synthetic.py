"""Generates `synthetic:cabins`. It is a test of the pipeline, not a benchmark of accuracy."""

import io

import numpy as np
from PIL import Image, ImageDraw

from detect.data.labels import SYNTHETIC_FORMAT, Box, Labels, Sample

_CLASSES = ("phone", "drinking")
_IMAGE_COUNTS = {"train": 256, "val": 64}
_WIDTH, _HEIGHT = 256, 192
_OMISSION_PROBABILITY = 0.3  # of each class in each image


def generate_labels() -> Labels:
    """Returns the deterministic train and val splits, with their images in memory."""
    labels = Labels(SYNTHETIC_FORMAT, list(_CLASSES))
    for split_index, (split, image_count) in enumerate(_IMAGE_COUNTS.items()):
        for i in range(image_count):
            rng = np.random.default_rng([split_index, i])
            labels.splits[split].append(_generate_sample(f"cabins/{split}/{i}.png", rng))
    return labels


def _generate_sample(name: str, rng: np.random.Generator) -> Sample:
    """Draws a driver who may hold a phone on one side of the head, and a bottle on the other."""

    def sample_color(low: int | tuple, high: int | tuple) -> tuple[int, ...]:
        return tuple(rng.integers(np.broadcast_to(low, 3), high).tolist())

    image = Image.new("RGB", (_WIDTH, _HEIGHT), sample_color(70, 120))
    draw = ImageDraw.Draw(image)
    for left in (8, 136):
        window_xyxy = (left, 8, left + 112, rng.uniform(60, 90))
        draw.rounded_rectangle(window_xyxy, 12, sample_color(150, 240))
    x, y, head_radius = rng.uniform((85, 60, 22), (170, 100, 32))
    skin_color = tuple(int(value * rng.uniform(0.6, 1)) for value in (240, 200, 170))
    torso_xyxy = (x - 1.7 * head_radius, y + head_radius, x + 1.7 * head_radius, 230)
    draw.rounded_rectangle(torso_xyxy, 20, sample_color(30, 200))
    head_xyxy = (x - 0.8 * head_radius, y - head_radius, x + 0.8 * head_radius, y + head_radius)
    draw.ellipse(head_xyxy, skin_color)
    for eye_offset in (-0.3, 0.3):
        draw.circle((x + eye_offset * head_radius, y - 0.2 * head_radius), 2.5, "black")
    wheel_center = (x + rng.uniform(-20, 20), 205)
    draw.circle(wheel_center, 55, outline=sample_color(10, 40), width=8)

    boxes = []
    for class_name, side in zip(_CLASSES, rng.permutation([-1, 1]), strict=True):
        if rng.random() < _OMISSION_PROBABILITY:
            continue
        width, height = head_radius * rng.uniform((0.8, 1.5), (1.1, 2.0))
        left = x + side * 1.2 * head_radius - width / 2
        top = y + rng.uniform(-0.9, 0) * head_radius
        right, bottom = left + width, top + height
        draw.line((x + side * 1.5 * head_radius, _HEIGHT, left + width / 2, bottom), skin_color, 11)
        if class_name == "phone":
            draw.rounded_rectangle((left, top, right, bottom), 4, sample_color(0, 35))
            draw.rectangle((left + 4, top + 6, right - 4, bottom - 6), sample_color(170, 255))
        else:
            bottle_color = sample_color((0, 90, 90), (70, 220, 255))
            draw.rounded_rectangle((left, top + height / 4, right, bottom), 6, bottle_color)
            draw.rectangle((left + width / 3, top, right - width / 3, top + height / 4), "red")
        boxes.append(Box(class_name, tuple(map(float, (left, top, right, bottom))), name))
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return Sample(name, boxes, load_bytes=buffer.getvalue)
