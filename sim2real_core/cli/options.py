"""Options that several subcommands share."""

import argparse
from contextlib import suppress
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
_LARGE = {
    "prompt": ("TEXT", "what the footage shows (default: a city street from a car)"),
    "negative_prompt": ("TEXT", "what FLUX steers away from"),
    "weights": ("DIR", "a folder or hub id with the released LoRAs"),
    "flux_base": ("DIR", "FLUX.1-dev in diffusers' layout, as a folder or hub id"),
    "wan_base": ("DIR", "Wan 2.2 I2V-A14B, likewise"),
    "flux_lora": ("FILE", "in place of the released FLUX LoRA"),
    "steps": ("N", "FLUX's (default: 50)"),
    "long_side": ("PX", "the working size (default: 1280)"),
    "window": ("N", "Wan's frames at a time (default: 49)"),
    "offload": ("HOW", "none, model or layer (default: the fastest that fits)"),
    "cache": ("T", "skip FLUX's later blocks while its first changes by less than T, such as 0.1"),
}


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="D", help="cpu, cuda, cuda:1 or mps (default: the fastest present)")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="webcam", metavar="M", help="preset, model file or hub id (default: webcam)")
    add_device(parser)
    large = parser.add_argument_group("for psipd-flux, psipd-wan and models trained on them")
    for name, (metavar, text) in _LARGE.items():
        large.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
    large.add_argument("--fp8", action="store_const", const=True, help="store weights in 8 bits, to halve their memory")


def model_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in (*_LARGE, "fp8") if (value := getattr(options, name)) is not None}


def count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def class_shares(text: str) -> dict[int, float]:
    pairs = [item.partition(":") for item in text.replace(",", " ").split()]
    with suppress(ValueError):
        if pairs:
            return {int(value): float(share or 1) for value, _, share in pairs}
    raise argparse.ArgumentTypeError(f"{text!r} is not a list of class numbers, such as 8,9")


def class_list(text: str) -> list[int]:
    if ":" in text:
        raise argparse.ArgumentTypeError(f"{text!r} has shares, which only --classes takes")
    return list(class_shares(text))
