"""The two kinds of failure that users see as a message, without a traceback."""


class InputError(ValueError):
    """Bad input. The message names the file, the row or key, and the remedy."""


class SolveError(RuntimeError):
    """A computation failed. Every rank of the group that shares the solve raises it."""
