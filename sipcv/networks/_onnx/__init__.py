"""The ONNX Runtime backend: graph construction and inference."""
