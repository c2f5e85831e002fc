"""Connections to remote models."""
