"""Our quantizers: kernels, calibration, and the rewriting of graphs."""

KEPT_ACTIVATION_BYTES = 768 << 20  # Up to this, selection keeps a window's activations and recomputes no layer.
LOW_PLANE = "low_"  # Begins the names of what holds a 6-bit matrix's last two bits.
