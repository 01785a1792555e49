"""Words for a terminal. Control characters in an id, a title or a column's name must not steer it."""

import os
import sys


def reopen_closed_streams() -> None:
    """After `>&-` a stream is None, and the next file opened would take its descriptor and receive stray output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # Opened in this order, each gets the lowest free descriptor, which is its own.
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def say(text: str, format: str = "table") -> None:
    """To standard output, unless a program is to read a table there."""
    print(printable_lines(text), file=sys.stdout if format == "table" else sys.stderr, flush=True)


def warn(text: str) -> None:
    print(printable_lines(text), file=sys.stderr)
