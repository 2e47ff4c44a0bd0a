"""Filters of row-major pixel arrays, which is how a `SpiralImage` is stored."""
