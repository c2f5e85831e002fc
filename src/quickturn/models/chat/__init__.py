"""Chat models, on llama.cpp or behind a URL."""
