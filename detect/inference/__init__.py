"""The detector: letterboxing, prediction, latency and ONNX export."""
