"""Road geometry, the road graph and verdicts."""
