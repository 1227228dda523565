"""The stand-in for ONNX Runtime."""
