"""ONNX graphs: running them (`session`), writing them (`graph`) and editing them (`rewriting`)."""
