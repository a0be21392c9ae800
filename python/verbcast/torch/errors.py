"""What the backend raises. Gloo's failures are RuntimeErrors, so these are too."""

from .._errors import Error


class CollectiveError(Error, RuntimeError):
    """A rank has died or left, or the ranks disagree. The group does no more multicast."""


class CollectiveTimeout(TimeoutError, RuntimeError):
    """The group's timeout has passed, or that of one call to wait()."""


class FallbackWarning(RuntimeWarning):
    """Gloo does all of a group's work, for the reason given."""
