"""Benchmarks against other tools, and the SIPF paper's experiments. `sipcv bench` runs them."""
