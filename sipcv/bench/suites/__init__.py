"""Benchmark suites. Each is a function that takes a `SuiteContext` and yields `Measure` records."""
