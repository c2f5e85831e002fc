"""Text translation. `service` follows a whole call, and `sentence` one sentence of it."""
