"""Telemetry: a record of each request, and the store, metrics, alerts and export that it feeds."""
