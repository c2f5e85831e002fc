"""The Whisper speech recogniser. Start at `model.py`."""
