"""The errors that twopass raises on purpose."""


class TwopassError(Exception):
    """Base class of every twopass error."""


class InputError(TwopassError, ValueError):
    """An argument or a file is malformed. The message names it."""


class InfeasibleError(TwopassError):
    """A query needs a valid structure and none exists. The message says where the last one dies."""


class TooLargeError(TwopassError):
    """A job would not fit. Raised before allocating, with the estimate and the way out."""
