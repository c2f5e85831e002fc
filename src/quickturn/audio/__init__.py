"""Audio: samples in memory, the microphone front end, devices, files and wire formats."""
