"""Our quantizers: kernels, calibration, and the rewriting of graphs."""

KEPT_ACTIVATION_BYTES = 768 << 20  # Up to this, selection keeps a window's activations and recomputes no layer.
