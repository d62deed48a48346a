"""The same questions with each answer scored as a continuation, which models too small for letters can do."""

from pipelines.stages.measures import Measure
from pipelines.stages.measures.mmlu import Score


class ScoreCloze(Score):
    kind = "cloze"
    is_cloze = True

    @property
    def modules(self) -> tuple[str, ...]:
        return Score.__module__, __name__


MEASURE = Measure(ScoreCloze.slices, "cloze", "MMLU as cloze, for small models")
