"""Whose fault it was decides what happens next."""


class InputError(Exception):
    """The user's input is wrong. The message names the cause and the mend; commands exit 2."""


class BadRequestError(Exception):
    """A model cannot serve this request, however often it is asked. The caller is at fault."""


class UnavailableError(Exception):
    """A fault of ours, such as an outage or a dead worker. It is never a score, nor cached."""
