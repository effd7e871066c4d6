"""The `crossload` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import __version__, _launch
from ._options import Options


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _threads(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above zero, not {text!r}")
    return int(text)


def _device(text: str) -> str:
    if not re.fullmatch(r"[a-z_]+(:[0-9]+)?", text):
        raise argparse.ArgumentTypeError(
            f"expected a device such as cpu, mps or cuda:1, not {text!r}"
        )
    return text


def _parser() -> _Parser:
    parser = _Parser(
        prog="crossload",
        description="Run PyTorch and Hugging Face scripts with their workers on, anywhere.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"crossload {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    run = commands.add_parser(
        "run",
        help="run an unmodified script, module or command",
        usage="%(prog)s [--device D] [--threads N] [--quiet] (script.py | -m module | command) [args ...]",
        description="Run a script, a module or any command. Every Python process that it starts gets crossload too.",
        allow_abbrev=False,
    )
    run.add_argument(
        "--device",
        type=_device,
        metavar="D",
        help="train on this device, such as cpu, mps or cuda:1",
    )
    run.add_argument("--threads", type=_threads, metavar="N", help="threads for each native pool")
    run.add_argument("--quiet", action="store_true", help="do not announce repairs")
    run.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does"
    )
    run.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    run.set_defaults(act=_run, parser=run)
    return parser


def _target(arguments: argparse.Namespace) -> list[str]:
    words = arguments.words
    if arguments.module is not None:
        return ["-m", *arguments.module, *words]
    words = words[1:] if words[:1] == ["--"] else words
    return words or arguments.parser.error("give a script, -m module or a command")


def _run(arguments: argparse.Namespace) -> int:
    options = Options(arguments.device, arguments.threads, arguments.quiet)
    return _launch.become(_launch.resolve(_target(arguments)), _launch.environment_for(options))


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return arguments.act(arguments)
    except _launch.CannotRun as error:
        print(f"crossload: {error}", file=sys.stderr)
        return error.status
