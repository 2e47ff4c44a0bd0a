"""Disaster videos and sounds, classified at two levels."""
