"""One module per upstream workaround. Each says which version needs it."""
