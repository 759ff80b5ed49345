"""Waiting for a store that is away for a while, or slow to show what another machine wrote."""

import errno
import logging
import re
from collections.abc import Callable
from typing import Any

from tenacity import (
    Retrying,
    before_sleep_log,
    retry_if_exception,
    stop_after_delay,
    wait_random_exponential,
)

AWAY_SECONDS = 300
UNSEEN_SECONDS = 90  # NFS remembers for up to 60 that a file was not there
LONGEST_PAUSE = 10

MOUNT_IS_AWAY = {
    *(errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT, errno.ENOTCONN),
    *(errno.ECONNREFUSED, errno.ECONNRESET, errno.ECONNABORTED),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH),
}
# pyarrow raises a plain OSError for all that a bucket answers, so only its text tells them apart.
SERVER_IS_BUSY = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT)"
    r"|HTTP status (408|429|50[0234])|Status\((UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL)"
)
NO_CONNECTION = "AWS Error NETWORK_CONNECTION"


class StoreAway(OSError):
    pass


class Outages:
    """Sits out one store's outages. A full disk, a wrong bucket or a refusal is none."""

    def __init__(self, uri: str, has_answered: bool) -> None:
        self._uri = uri
        self._has_answered = has_answered  # until then, no connection means a wrong address
        self._given_up = False  # so that what clears up after a long outage does not wait again

    def outlast[T](self, request: Callable[..., T], *arguments: Any) -> T:
        retrying = _retrying(self._may_pass, 0 if self._given_up else AWAY_SECONDS)
        try:
            answer = retrying(request, *arguments)
        except KeyboardInterrupt:
            self._given_up = True
            raise
        except OSError as error:
            if not self._may_pass(error):
                self._has_answered |= isinstance(error, FileNotFoundError)
                raise
            self._given_up = True
            raise StoreAway(f"the store {self._uri} is still away: {error}") from error
        self._has_answered, self._given_up = True, False
        return answer

    def _may_pass(self, error: BaseException) -> bool:
        if not isinstance(error, OSError):
            return False
        if error.errno:
            return error.errno in MOUNT_IS_AWAY
        text = str(error)
        return bool(SERVER_IS_BUSY.search(text)) or (NO_CONNECTION in text and self._has_answered)


def once_visible[T](look: Callable[[], T]) -> T:
    """For a file that is known to have been written."""
    return _retrying(lambda error: isinstance(error, FileNotFoundError), UNSEEN_SECONDS)(look)


def _retrying(may_pass: Callable[[BaseException], bool], seconds: float) -> Retrying:
    return Retrying(
        retry=retry_if_exception(may_pass),
        stop=stop_after_delay(seconds),
        wait=wait_random_exponential(multiplier=0.2, max=LONGEST_PAUSE),
        before_sleep=before_sleep_log(logging.getLogger(__name__), logging.WARNING),
        reraise=True,
    )
