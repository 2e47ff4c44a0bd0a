"""The batch runner and its executors."""
