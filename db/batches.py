"""Cuts a long list into pieces that one statement can take."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

# Bounds the memory of one statement, and stays under both engines' limits on parameters.
BATCH_SIZE = 500

T = TypeVar("T")


def in_batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE))
