"""Accuracy of the bundled models and of water mapping."""
