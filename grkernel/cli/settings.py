"""`--device` and `--check`. They set the environment, so that child processes follow them too."""

from __future__ import annotations

import argparse
import os
import re

import grkernel
from grkernel.cli.terminal import report
from grkernel.runtime.checking import LEVELS


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", type=_device_name, help="cpu, cuda or cuda:N (default: GPU 0, or else the CPU)"
    )
    parser.add_argument(
        "--check",
        choices=LEVELS,
        help="the CPU device's checks; --check alone means all, which includes races. "
        "It chooses the CPU device unless another is named",
    )


def _device_name(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,9})?", text.lower()):
        raise argparse.ArgumentTypeError(f"expected cpu, cuda or cuda:N, got {text!r}")
    return text.lower()


def with_check_level(words: list[str]) -> list[str]:
    """Spells out a lone `--check`, which would otherwise take the script for its level."""
    for index, word in enumerate(words):
        if index and (word == "--" or os.path.isfile(word)):
            break  # The rest is the script's.
        following = words[index + 1] if index + 1 < len(words) else "-"
        if word == "--check" and (following.startswith("-") or _is_file_name(following)):
            return [*words[:index], "--check=all", *words[index + 1 :]]
    return words


def _is_file_name(word: str) -> bool:
    return word not in LEVELS and ("." in word or os.path.exists(word))


def apply_settings(arguments: argparse.Namespace) -> None:
    if arguments.device:
        if arguments.device != "cpu":
            grkernel.device(arguments.device)  # A missing GPU is reported before anything runs.
        os.environ["GRKERNEL_DEVICE"] = arguments.device
    if level := arguments.check:
        os.environ["GRKERNEL_CHECK"] = level
        if level != "off":
            device = os.environ["GRKERNEL_DEVICE"] = os.environ.get("GRKERNEL_DEVICE") or "cpu"
            if device.strip().lower() != "cpu":
                report("warning", f"--check does nothing on {device}; use --device cpu")
