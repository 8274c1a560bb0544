"""Reading, running and rewriting ONNX graphs, above all those that were exported elsewhere."""
