"""A class for each kind of work."""
