"""Restores chat spelling, so that a model reads "não" and "don't" for "nao" and "dont".

- `short_forms` expands "vc" and "pls".
- `speller` uses those, word frequencies and the model's vocabulary on a sentence. Start there.
"""
