"""Errors that reach the user as one sentence, after the name of the function they called."""

import logging


class UserError(Exception):
    """Bad input. The message names the argument or column, and the remedy."""


class TooFewRows(UserError):
    """The data is too small for the method. Under `by`, that group gets no answer and the query goes on."""

    def __init__(self, needed: int, found: int, reason: str = "the method", unit: str = "rows") -> None:
        super().__init__(f"{reason} needs at least {needed} usable {unit}, but there are {found}")


class UnwantedText(UserError):
    """The source's `column` is text where numbers are needed. Its values can tell why, once the query runs."""

    def __init__(self, column: str, message: str) -> None:
        super().__init__(message)
        self.column = column


class NeedsAllRows(UserError):
    """A fit that was begun in passes cannot be done in them."""


class Cancelled(UserError):
    """The user pressed Ctrl-C, or the query is over."""

    def __init__(self) -> None:
        super().__init__("interrupted")


def sentence(function: str, error: Exception) -> str:
    """Word any exception for SQL. The traceback of an unexpected one goes to the `duckmine` logger."""
    if isinstance(error, UserError):
        return f"{function}: {error}."
    if isinstance(error, MemoryError):
        return f"{function}: out of memory; use fewer rows or features."
    if isinstance(error, FloatingPointError | OverflowError):
        return f"{function}: the numbers are too large or too small to work with; rescale them."
    logging.getLogger("duckmine").debug("%s failed", function, exc_info=error)
    return f"{function}: internal error, please report it ({type(error).__name__}: {error})."


def infinite(name: str) -> UserError:
    return UserError(f"column {name!r} holds an infinity; filter those rows out or make them NULL")


def not_an_id(name: str) -> UserError:
    return UserError(f"column {name!r} in id has NULL or repeated values; name a column that tells rows apart")


def needs_all_rows(what: str, remedy: str) -> UserError:
    return NeedsAllRows(
        f"{what} needs all rows at once, and they do not fit the memory_limit; {remedy}, "
        "use fewer rows or features, or raise memory_limit"
    )
