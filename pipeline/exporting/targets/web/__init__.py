"""The browser target: onnxruntime-web."""
