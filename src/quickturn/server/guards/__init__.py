"""Who may come in, and whether there is room."""
