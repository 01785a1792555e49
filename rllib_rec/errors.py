"""The error that users are meant to read."""


def printable(text: str) -> str:
    """Control characters spelled out, so that text from a user's file cannot steer their terminal."""
    return "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)


class UserError(ValueError):
    """A mistake in what the user gave. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class ClusterRefused(UserError):
    """Ray cannot run the sweep, and no trial was started."""


class TrialFailed(UserError):
    """The one trial of `train` failed. Its run folder has the traceback."""


class Diverged(ArithmeticError):
    """Training left the range of sensible numbers."""
