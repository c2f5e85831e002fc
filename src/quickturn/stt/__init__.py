"""Speech to text: a turn while it is spoken, live captions, and whole recordings."""
