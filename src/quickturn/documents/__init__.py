"""Translates documents and images into files of the same kind, at once or as stored jobs."""
