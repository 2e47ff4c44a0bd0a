"""SURF and SIPF. `extractors` is the entry point and dispatches to `cpu` or `cuda`."""
