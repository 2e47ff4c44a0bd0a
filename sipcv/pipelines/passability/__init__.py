"""Road passability from overhead images."""
