"""What TensorFlow reports, as exceptions named like those of ``tf.errors``.

A caller's own mistake raises a built-in exception instead, such as `TypeError` or `ValueError`.
Where tfc knows them, either kind has the attributes `input`, `row` and `hint`.
"""


class Error(Exception):
    """The base of every error that comes from TensorFlow, from loading it, or from a tfc bug."""

    error_code: int | None = None
    """TensorFlow's status code, where the error stands for one."""
    input: str | None = None
    """The name of the input that is at fault."""
    row: int | None = None
    """The row that is at fault, counted from 0."""
    hint: str | None = None
    """A short name, such as "missing_op", for the advice that ends the message."""

    @property
    def message(self) -> str:
        """The text of the error."""
        return str(self)


class LibraryError(Error):
    """libtensorflow or an op library could not be found, fetched or loaded."""


class BugError(Error):
    """An invariant of tfc is broken. Bad input never causes this."""


class CancelledError(Error):
    """The operation was cancelled, as when its session is closed."""

    error_code = 1


class UnknownError(Error):
    """TensorFlow gave no more specific code."""

    error_code = 2


class InvalidArgumentError(Error):
    """An op, graph or option was given something that it cannot take."""

    error_code = 3


class DeadlineExceededError(Error):
    """A run outlasted its timeout."""

    error_code = 4


class NotFoundError(Error):
    """A file, op, kernel or resource does not exist."""

    error_code = 5


class AlreadyExistsError(Error):
    """Something to be created exists already."""

    error_code = 6


class PermissionDeniedError(Error):
    """The process may not do this."""

    error_code = 7


class ResourceExhaustedError(Error):
    """A kernel ran out of memory or of another resource."""

    error_code = 8


class FailedPreconditionError(Error):
    """The state is wrong, as with an uninitialised variable or a run after a fork."""

    error_code = 9


class AbortedError(Error):
    """The operation was abandoned, usually over a conflict with another."""

    error_code = 10


class OutOfRangeError(Error):
    """An iterator or reader went past its end."""

    error_code = 11


class UnimplementedError(Error):
    """This build of TensorFlow cannot do this."""

    error_code = 12


class InternalError(Error):
    """An invariant inside TensorFlow is broken."""

    error_code = 13


class UnavailableError(Error):
    """A device or service cannot be reached at present."""

    error_code = 14


class DataLossError(Error):
    """Stored data is corrupt or cut short."""

    error_code = 15


class UnauthenticatedError(Error):
    """Credentials are missing or wrong."""

    error_code = 16


__all__ = sorted(name for name in dir() if name.endswith("Error"))
