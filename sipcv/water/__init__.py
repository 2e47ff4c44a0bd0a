"""Water segmentation on arrays."""
