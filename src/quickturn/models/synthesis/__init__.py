"""Voices: Piper and Kokoro, and their phonemes."""
