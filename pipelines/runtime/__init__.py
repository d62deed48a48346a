"""One small interface over PyTorch, onnxruntime and onnxruntime-genai."""
