"""Checks and measurements. A function that takes a `Job` is a stage, and runs in a process of its own."""
