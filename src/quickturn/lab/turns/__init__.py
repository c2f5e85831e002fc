"""`quickturn turns`: replay recorded turns, measure cut-offs, and train an end-of-turn model."""
