"""Exact nearest-neighbour searches behind `sipcv.features.match`."""
