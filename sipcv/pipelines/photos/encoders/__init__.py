"""Encoders from a photo to a feature vector."""
