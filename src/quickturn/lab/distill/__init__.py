"""`quickturn distill`: fine-tunes a small student model on a teacher's replies. See `run`."""
