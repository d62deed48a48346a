"""Our quantizers: kernels, calibration, and the rewriting of graphs."""
