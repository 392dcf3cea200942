"""Labeled images: label formats, validation, splits and the cached TFDS dataset."""
