"""Models that listen: recognisers, and detectors of voice and of a turn's end."""
