"""Reads the text of photos and screenshots, and redraws them with its translation."""
