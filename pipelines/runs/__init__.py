"""The store, and carrying out what it queues: supervisor, workers and executors."""
