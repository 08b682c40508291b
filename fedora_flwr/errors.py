"""The errors that stand for a run that did not finish."""

import traceback


class RunFailed(RuntimeError):
    """The command line prints its message and exits with 1."""


class UserCodeError(RunFailed):
    """A user's own module raised an exception. The message has its file and line."""


class PrivacyRefusal(RunFailed):
    """A run is below a site's privacy floor. The server is told the message."""


def describe_error(error: Exception, expected_types: tuple[type[Exception], ...]) -> str:
    """The message of an expected error, and the traceback of any other."""
    if isinstance(error, (RunFailed, OSError, *expected_types)):
        return str(error)
    return "".join(traceback.format_exception(error)).strip()
