"""Jobs: files that are stored, translated in the background, and resumed after a restart."""
