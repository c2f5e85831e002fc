"""Text to speech, while the text is still being written. Start at `synthesiser`."""
