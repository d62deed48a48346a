"""Carrying a run out: the scheduler, its workers, and the executors that start them."""
