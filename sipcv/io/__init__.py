"""Readers and writers. No other package depends on a file format."""
