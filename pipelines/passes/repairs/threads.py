"""Let an artifact use all of the cores of whatever machine opens it.

Without a setting, onnxruntime-genai 0.15 takes half of the hardware threads, which is half of the cores where each has
only one. With 0 it leaves the choice to onnxruntime, which counts the cores.
"""

from pathlib import Path

from pipelines.models import layout


def use_all_cores(artifact: Path) -> None:
    config = layout.read_config(artifact)
    for part in layout.graph_files(config):
        if "session_options" in config["model"][part]:  # The others take the decoder's.
            config["model"][part]["session_options"].setdefault("intra_op_num_threads", 0)
    layout.write_config(artifact, config)
