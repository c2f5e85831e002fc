"""Writing ONNX graphs, and running them on each provider."""
