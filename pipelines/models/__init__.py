"""Finding and inspecting a source model, and the families that can be built."""
