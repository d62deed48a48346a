"""What the results mean: paired statistics, verdicts, and the record as a view of what is known."""
