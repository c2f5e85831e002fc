"""Locale files: the messages of a program or a shop's theme, with their keys and placeholders."""
