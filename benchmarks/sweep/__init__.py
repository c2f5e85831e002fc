"""Every feature through every interface, on a small input and on one ten times its size."""
