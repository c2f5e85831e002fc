"""HTML and XML: `parser` takes the tags out, and `placement` puts them around the same words."""
