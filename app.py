"""Olive Press. `python app.py` opens the dashboard; `olive-press` is the same with its other commands."""

import sys
from argparse import Namespace

from pipelines.engine import warm


def serve(arguments: Namespace) -> int:
    from components import server

    return server.serve(arguments.host, arguments.port, open_browser=arguments.open)


def main() -> int:
    if sys.argv[1:2] == ["run"] and "--dry-run" not in sys.argv:
        warm.start_early()
    from pipelines.cli import parser

    return parser.main(sys.argv[1:], serve)


if __name__ == "__main__":
    sys.exit(main())
