"""The one exception that the client raises."""

from numbers import Real

FOREVER_SECONDS = 1e9


class Error(Exception):
    """A failure, in the daemon or on the way to it.

    `code` is one of the protocol's, such as "invalid_argument". `origin` is the "file:line" that issued the
    request at fault, which for an op is earlier than the call that raises.
    """

    def __init__(
        self, code: str, message: str, origin: str | None = None, request: int | None = None
    ) -> None:
        super().__init__(code, message, origin, request)
        self.code = code
        self.message = message
        self.origin = origin
        self._request = request  # The number of that earlier request.

    def __str__(self) -> str:
        return f"{self.message} (issued at {self.origin})" if self.origin else self.message


class Seen:
    """Failures that the user knows of, and that no read or sync has reported yet."""

    def __init__(self) -> None:
        self.requests: set[int] = set()
        self.causes: dict[tuple[str, str], int] = {}  # Of failed jobs, each with the request that told.

    def __contains__(self, error: Error) -> bool:
        culprit, told_by = error._request, self.causes.get((error.code, error.message), 0)
        return bool(culprit and (culprit in self.requests or culprit < told_by))


def invalid(message: str) -> Error:
    return Error("invalid_argument", message)


def checked_timeout(timeout: object) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, Real) or not float(timeout) >= 0:
        raise invalid(f"got the timeout {timeout!r}, expected None or seconds that are not negative")
    return min(float(timeout), FOREVER_SECONDS)
