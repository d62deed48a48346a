"""The page: one module per tab. It imports no torch, Olive or onnxruntime."""
