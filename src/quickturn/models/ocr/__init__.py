"""The models that find and read text in images."""
