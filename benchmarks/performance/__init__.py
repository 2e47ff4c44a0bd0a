"""Time and memory of commands, and of algorithms that sipcv implements itself."""
