"""Written text to sound, while it is still being written."""
