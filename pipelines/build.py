"""Recipes that 0.1.0 exported register our passes with Olive as `pipelines.build.passes`. This keeps them running."""

import sys

from pipelines import passes

sys.modules[f"{__name__}.passes"] = passes
