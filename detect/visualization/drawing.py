"""Draws labeled boxes on images, and defines the fonts, colors and style of all figures."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import matplotlib
import noto_cjk_sans_otc
import numpy as np
from matplotlib import font_manager
from matplotlib.colors import TABLEAU_COLORS
from PIL import Image, ImageDraw, ImageFont

_DEFAULT_FONT_PATH = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
_CJK_FONT_PATH = str(noto_cjk_sans_otc.FONT_PATH)
_SIMPLIFIED_CHINESE_FACE_INDEX = 2  # In the CJK font collection.
_MAX_LABELED_BOX_COUNT = 12
_PALETTE = tuple(TABLEAU_COLORS.values())
_RC_PARAMS: dict = {
    # Class names may contain CJK characters or dollar signs.
    "font.family": ["DejaVu Sans", "Noto Sans CJK SC"],
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}

# Takes a font file's path, a size in pixels and the index of a face in that file.
FontLoader = Callable[[str, int, int], ImageFont.FreeTypeFont]


@contextlib.contextmanager
def use_figure_style() -> Generator[None]:
    """Registers the CJK font and applies the figure style. It can also decorate a function."""
    manager = font_manager.fontManager
    if not any(font.fname == _CJK_FONT_PATH for font in manager.ttflist):
        manager.addfont(_CJK_FONT_PATH)
    with matplotlib.rc_context(_RC_PARAMS):
        yield


def get_class_color(class_index: int) -> str:
    """Returns the color of a class as a hex string. The palette repeats after ten classes."""
    return str(_PALETTE[class_index % len(_PALETTE)])


def draw_boxes(
    image: Image.Image,
    boxes_xyxy: np.ndarray,
    classes: np.ndarray,
    class_names: Sequence[str],
    scores: np.ndarray | None = None,
    load_font: FontLoader = ImageFont.truetype,
) -> Image.Image:
    """Returns a copy of `image` with labeled boxes. Earlier boxes are drawn over later ones.

    With more than 12 boxes, only the first of each class has a label, so that boxes stay visible.

    Args:
        image: The image to draw on.
        boxes_xyxy: Shape (boxes, 4), in the pixels of `image`.
        classes: Each box's index into `class_names`.
        class_names: The label text of each class.
        scores: If given, each box's score is appended to its label.
        load_font: Opens a font. Over many images, `functools.cache(ImageFont.truetype)` saves
            about 1 ms per image.
    """
    image = image.copy()
    draw = ImageDraw.Draw(image)
    line_width = max(round(max(image.size) / 320), 1)
    names = {index: " ".join(class_names[index].split()) for index in set(classes.tolist())}
    font_size = max(round(max(image.size) / 40), 12)
    fonts = _load_fonts(names, font_size, load_font)
    for box_index in reversed(range(len(classes))):
        class_index = int(classes[box_index])
        color, font = get_class_color(class_index), fonts[class_index]
        left, top, right, bottom = boxes_xyxy[box_index].tolist()
        draw.rectangle((left, top, right, bottom), outline=color, width=line_width)
        if len(classes) > _MAX_LABELED_BOX_COUNT and class_index in classes[:box_index]:
            continue
        label = names[class_index] + ("" if scores is None else f" {scores[box_index]:.2f}")
        label_width, label_height = font.getlength(label) + 2 * line_width, sum(font.getmetrics())
        x = max(min(left, image.width - label_width), 0)
        y = top - label_height if top >= label_height else top
        draw.rectangle((x, y, x + label_width, y + label_height), fill=color)
        draw.text((x + line_width, y), label, fill="white", font=font)
    return image


def _load_fonts(
    names: dict[int, str], font_size: int, load_font: FontLoader
) -> dict[int, ImageFont.FreeTypeFont]:
    """Returns for each name the default font, or the CJK font if the default lacks a glyph."""
    get_glyph_index = font_manager.get_font(_DEFAULT_FONT_PATH).get_char_index
    faces = {
        class_index: (_DEFAULT_FONT_PATH, 0)
        if all(get_glyph_index(ord(character)) for character in name)
        else (_CJK_FONT_PATH, _SIMPLIFIED_CHINESE_FACE_INDEX)
        for class_index, name in names.items()
    }
    fonts = {
        (path, face_index): load_font(path, font_size, face_index)
        for path, face_index in set(faces.values())
    }
    return {class_index: fonts[face] for class_index, face in faces.items()}
