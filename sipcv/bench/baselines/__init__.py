"""Baseline implementations, built on other libraries, that the suites compare sipcv with."""
