"""Water mapping of satellite scenes."""
