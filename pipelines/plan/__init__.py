"""From a spec to the stages of a run. Nothing here loads a model."""
