"""The wire protocol, without sockets. Here: the constants and errors that both ends share.

`requests` is what a server reads, `replies` what it writes, and `estimates` how a client reads that.
"""

import re
from enum import StrEnum

VERSION = 1
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5750"

MAX_NAME_LENGTH = 128
NAME_PATTERN = rf"\A[A-Za-z0-9_.-]{{1,{MAX_NAME_LENGTH}}}\Z"
TOPIC_PATTERN = re.compile(rf"[A-Za-z0-9_.-]{{0,{MAX_NAME_LENGTH}}}/?")

# No server's message limit is lower, so a client need not ask before it sends this much.
SMALL_MESSAGE_BYTES = 64 * 1024
UPLOAD_AGAIN = "from offset 0"  # How a refusal ends when the pieces of a snapshot are gone.
# A decoded list takes up to 64 times its bytes on the wire, so larger arrays must come as `bin`.
MAX_LIST_BYTES = 2 * 1024 * 1024


class Code(StrEnum):
    """Why a request was refused. The values are stable."""

    MALFORMED = "malformed"
    BAD_REQUEST = "bad_request"
    UNKNOWN_NAME = "unknown_name"
    EXISTS = "exists"
    FORBIDDEN = "forbidden"
    LIMIT = "limit"
    BUSY = "busy"
    OUT_OF_ORDER = "out_of_order"
    STORAGE = "storage"
    UNUSABLE = "unusable"
    INTERNAL = "internal"
    WRONG_SHARD = "wrong_shard"


class ServiceError(ValueError):
    """A request that the server refused, and that changed nothing. `code` is one of `Code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def topic_of(name: str) -> bytes:
    """The topic of one estimator. The slash keeps `cell1` from matching `cell10`."""
    return name.encode() + b"/"
