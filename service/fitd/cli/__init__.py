"""The `fitd` command. Each subcommand imports what it needs only when it runs."""

import argparse

from fitd import __version__


def main() -> None:
    parser = argparse.ArgumentParser(prog="fitd", description="Fit curves to data.")
    parser.add_argument("--version", action="version", version=f"fitd {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    serving = commands.add_parser("serve", help="run the HTTP service")
    serving.add_argument("--host", default="127.0.0.1")
    serving.add_argument("--port", type=int, default=8000)
    serving.add_argument("--workers", type=int)
    arguments = parser.parse_args()

    from fitd.http.server import serve

    serve(arguments.host, arguments.port, arguments.workers)
