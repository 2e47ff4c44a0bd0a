"""Image, video and audio files."""
