"""Benchmarks on the development data. Run each from the repository root, as ``python -m benchmarks.<module>``."""
