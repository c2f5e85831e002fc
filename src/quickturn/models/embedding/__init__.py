"""The model that compares sentences by meaning."""
