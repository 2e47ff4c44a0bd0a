"""Versioned formats: model files, run records and checkpoints."""
