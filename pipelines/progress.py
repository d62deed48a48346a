"""How far this process's stage has come. It is per process because Olive passes can't be handed a listener."""

_fraction = 0.0


def reach(fraction: float) -> None:
    global _fraction
    _fraction = fraction


def reached() -> float:
    return _fraction
