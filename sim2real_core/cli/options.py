"""Options that several subcommands share."""

import argparse
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", help="cpu, cuda, cuda:1 or mps (default: the fastest present)")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="webcam", metavar="M", help="preset, model file or hub id (default: webcam)")
    add_device(parser)
