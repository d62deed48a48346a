"""Running Olive: our passes, their kernels, and one module per upstream workaround."""
