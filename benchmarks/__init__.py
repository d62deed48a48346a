"""Speed and memory targets, each against a peer in the same run. Start one with `python -m benchmarks.NAME`."""

import os

from pipelines import privacy

os.environ.update(privacy.WORKER_ENVIRONMENT)
