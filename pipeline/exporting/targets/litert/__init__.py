"""The LiteRT (TensorFlow Lite) target."""
