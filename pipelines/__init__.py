"""Everything but the page: spec -> plan -> build -> check -> measure -> record -> report -> publish."""

__version__ = "0.1.0"
