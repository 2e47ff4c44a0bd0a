"""File system access, archives and downloads."""
