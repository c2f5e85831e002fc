"""Inline markup: `parser` and `emphasis` take it out, and `placement` puts it back."""
