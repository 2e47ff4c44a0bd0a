"""Raster formats: overhead images and water maps."""
