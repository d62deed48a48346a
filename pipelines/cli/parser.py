"""The command line. A command's module is imported only when it runs, so that each starts quickly."""

import importlib
import io
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import Any

from pipelines import __version__, privacy
from pipelines.errors import Failed, Refused

# Flag -> (placeholder, help). None as the placeholder makes it a switch. Defaults live in RunSpec.
_RUN_OPTIONS: dict[str, dict[str, tuple[str | None, str]]] = {
    "what to build": {
        "--backend": ("LIST", "cpu, cuda, webgpu (default: cpu); lists expand to a matrix"),
        "--precision": ("LIST", "fp32, fp16, bf16, int8, int4, int4-rtn, q4_k_m, nf4 (default: int8,q4_k_m)"),
        "--fit": ("SIZE", "add the best variant that fits this size, such as 105MB"),
        "--effort": ("LEVEL", "calibration size: quick, standard (default) or thorough"),
        "--calibration": ("PATH", "text to calibrate on"),
        "--passes": ("KIND", "press (default), or stock for Olive's own quantizers"),
        "--source": ("MODEL", "the PyTorch model that an ONNX folder was made from"),
        "--trust-remote-code": (None, "let the model's repository run its own Python code"),
    },
    "what to measure": {
        "--measure": (
            "LIST",
            "mmlu, drift, speed (default: these three), repetition, pytorch; or none. Checks always run",
        ),
        "--mmlu": ("PATH", "a copy of MMLU, or a file of your own multiple-choice questions"),
        "--subjects": ("LIST", "only these subjects"),
        "--questions": ("N|all", "sample size (default: 114)"),
        "--shots": ("K", "worked examples per prompt (default: 0)"),
        "--chat-template": (None, "ask through the model's chat template"),
        "--tasks": ("LIST", "other lm-eval tasks, by name"),
        "--task-limit": ("N", "samples per task (default: 200)"),
        "--task-path": ("PATH", "a folder with lm-eval task files of your own"),
        "--drift-text": ("PATH", "text to measure drift on"),
        "--drift-windows": ("N", "windows of 512 tokens (default: 6)"),
        "--prompt-lengths": ("LIST", "prompt lengths to time; the first is the headline (default: 128,32,512)"),
        "--audio": ("PATH", "for Whisper: a folder of clips with transcripts"),
        "--clips": ("N", "clips to transcribe (default: 100)"),
        "--language": ("CODE", "the clips' language (default: en)"),
        "--seed": ("N", "seeds the samples (default: 0)"),
    },
    "how to judge": {
        "--max-loss": ("POINTS", "tolerance (default: 2); if given, exit 1 unless every variant is proven within it"),
        "--max-drift": ("KL", "tolerance where MMLU can't rank the variants (default: 0.1)"),
        "--prefer": ("GOAL", "recommend the smallest (default) or the fastest within tolerance"),
    },
    "how to run": {
        "--dry-run": (None, "show the estimates and stop"),
        "--force": (None, "start even if the estimates say that it won't fit"),
        "--executor": ("KIND", "local (default) or ray"),
        "--address": ("URL", "the Ray cluster's dashboard"),
        "--json": (None, "print the result record alone on stdout"),
    },
}


def _add_run_options(parser: ArgumentParser) -> None:
    for title, options in _RUN_OPTIONS.items():
        group = parser.add_argument_group(title)
        for flag, (placeholder, text) in options.items():
            if placeholder:
                action = "append" if placeholder == "LIST" else "store"
                group.add_argument(flag, help=text, metavar=placeholder, action=action)
            else:
                group.add_argument(flag, help=text, action="store_true", default=None)


def _command(
    group: Any, name: str, function: str | None, text: str, *, run: bool = False, json: bool = False
) -> ArgumentParser:
    parser: ArgumentParser = group.add_parser(name, help=text, description=text)
    parser.set_defaults(function=function)
    if run:
        parser.add_argument("run", metavar="RUN", help="a run's id, a unique beginning of it, or `latest`")
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="olive-press", description="Build a model with Olive, prove it, compare it, publish it."
    )
    parser.add_argument("--version", action="version", version=f"olive-press {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    serve = _command(commands, "serve", None, "open the dashboard (the default)")
    serve.add_argument("--host", help="the address to listen on (default: 127.0.0.1); any other is shared mode")
    serve.add_argument("--port", type=int, help="default: the first free one from 7860")
    serve.add_argument("--open", action="store_true", help="open it in the browser")

    run = _command(commands, "run", "running:run", "build, check and measure")
    run.add_argument(
        "models", metavar="MODEL", nargs="*", help="Hub id or URL, checkpoint or ONNX folder, or RUN/VARIANT"
    )
    run.add_argument("--matrix", metavar="FILE", help="a YAML file of models and options")
    _add_run_options(run)

    _command(commands, "list", "viewing:list_runs", "list the runs", json=True)
    _command(commands, "show", "viewing:show", "show a run's results", run=True, json=True)
    resume = _command(commands, "resume", "running:resume", "do what a run still lacks", run=True, json=True)
    resume.add_argument("--questions", metavar="N|all", help="extend its sample; only the new questions are scored")
    _command(commands, "cancel", "keeping:cancel", "stop a run", run=True)
    _command(commands, "delete", "keeping:delete", "delete a run and what only it uses", run=True)
    _command(commands, "storage", "keeping:show_storage", "show what takes the space")
    _command(commands, "clean", "keeping:clean", "free the cache")

    report = _command(commands, "report", "viewing:report", "write a report")
    report.add_argument("runs", metavar="RUN", nargs="+")
    report.add_argument("--output", required=True, metavar="FILE", help="ending in .html, .csv, .json or .md")

    push = _command(commands, "push", "publishing:push", "publish variants on the Hub", run=True)
    push.add_argument("--variant", metavar="LIST", help="such as cpu-int4 (default: the recommended one)")
    push.add_argument("--repo", required=True, metavar="OWNER/NAME")
    push.add_argument("--private", action="store_true", default=None, help="the default if the source is gated")
    push.add_argument("--public", action="store_false", default=None, dest="private")
    push.add_argument("--pull-request", action="store_true", help="propose the files instead of committing them")

    recipes = _command(commands, "recipe", None, "Olive workflows, in and out").add_subparsers(
        metavar="ACTION", required=True
    )
    export = _command(recipes, "export", "publishing:export_recipe", "write a run as an olive-recipes folder", run=True)
    export.add_argument("--output", default=".", metavar="FOLDER")
    imported = _command(recipes, "import", "running:import_recipe", "run an Olive workflow and compare it")
    imported.add_argument("file", metavar="FILE")
    imported.add_argument("--model", help="use this model in place of the workflow's")
    _add_run_options(imported)

    _command(commands, "catalog", "viewing:catalog", "list the models and precisions", json=True)
    _command(commands, "doctor", "viewing:doctor", "show what this machine can build, run and time", json=True)
    deploy = _command(commands, "deploy-space", "publishing:deploy_space", "create or update a Hugging Face Space")
    deploy.add_argument("repo", metavar="OWNER/NAME")
    deploy.add_argument("--private", action="store_true")
    for writer in (push, export, deploy):
        writer.add_argument("--replace", action="store_true", help="replace files that are there, without asking")
    return parser


def main(argv: Sequence[str], serve: Callable[[Namespace], int]) -> int:
    privacy.disable_telemetry()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal in an ASCII locale can't show every name.
        sys.stdout.reconfigure(errors="replace")
    if not argv or (argv[0].startswith("-") and argv[0] not in {"-h", "--help", "--version"}):
        argv = ["serve", *argv]
    arguments = build_parser().parse_args(argv)
    try:
        if not arguments.function:
            return serve(arguments)
        module, _, name = arguments.function.partition(":")
        return int(getattr(importlib.import_module(f"pipelines.cli.{module}"), name)(arguments))
    except (Refused, Failed) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, Refused) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 1
