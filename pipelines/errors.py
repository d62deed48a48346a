"""The two ways things go wrong. Each message gives the cause and the remedy."""


class Refused(Exception):  # noqa: N818
    """The input can't be used, and nothing was started. The CLI exits with 2."""


class Failed(Exception):  # noqa: N818
    """Something went wrong while running. The CLI exits with 1."""
