"""Vector formats: feature layers, routes and intervals along routes."""
