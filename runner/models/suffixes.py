"""Tells a model's format from its file's name, without importing onnx."""

from pathlib import PurePath


def is_text(path: PurePath) -> bool:
    return path.suffix.lower() == ".onnxtxt"


def is_ort(path: PurePath) -> bool:
    """ONNX Runtime too knows its own format by this."""
    return path.suffix.lower() == ".ort"
