"""Translators: Marian, T5, chat models and remote services."""
