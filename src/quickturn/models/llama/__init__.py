"""Local chat models on llama.cpp. Start at `model.py`."""
