"""Which products the runtime does better. docs/fusion-figures.md has the measurements behind each limit."""

from collections.abc import Collection

from fusewatch.runner.fusion.products.product import Product

MIN_COLUMNS = 32
MIN_DEPTH = 16
# The portable kernel is slower than the runtime's, so it pays only where memory is the limit.
MAX_PORTABLE_DEPTH = 32


def why_leave(product: Product, features: Collection[str]) -> str | None:
    if product.columns < MIN_COLUMNS or product.depth < MIN_DEPTH:
        return f"the runtime is faster below {MIN_COLUMNS} columns or a depth of {MIN_DEPTH}"
    if product.rows == 1 and not product.has_weights:
        return "the runtime is faster for one row, since it need not pack the right factor"
    if "avx2" not in features and product.depth > MAX_PORTABLE_DEPTH:
        return f"without AVX2 the runtime is faster beyond a depth of {MAX_PORTABLE_DEPTH}"
    return None
