"""Batch scoring of photos."""
