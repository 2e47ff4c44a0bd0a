"""Indexing and searching of photo files."""
