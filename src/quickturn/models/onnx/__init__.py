"""ONNX graphs: where they run (`providers`), running them (`session`), writing and editing them."""
