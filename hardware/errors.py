"""Exceptions raised by board operations."""


class BoardError(OSError):
    """A board operation failed."""


class BoardTimeoutError(BoardError, TimeoutError):
    """No valid reply arrived within the timeout."""


class BoardRebootedError(BoardError):
    """The board rebooted, which ended its episode."""


class BoardDisconnectedError(BoardError):
    """The port was lost, for example because the cable was unplugged."""
