"""Where ONNX Runtime's clients look for its exceptions."""
