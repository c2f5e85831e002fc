"""What is left of a call: its `transcript` and `recording`, their `store`, and the `webhook`."""
