"""Restores chat spelling, so that a model reads "não" and "don't" for "nao" and "dont".

- `short_forms` expands "vc" and "pls".
- `numerals` writes 下午三点 as 下午3点.
- `speller` uses short forms, word frequencies and the model's vocabulary. Start there.
"""
