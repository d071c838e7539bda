"""Why a whole request is refused, and how the OTLP specification says so on each transport."""

from grpc import StatusCode

RETRY_AFTER_SECONDS = 2


class Refusal(Exception):
    reason: str
    http_status: int
    grpc_code: StatusCode


class Malformed(Refusal):
    reason, http_status, grpc_code = "malformed", 400, StatusCode.INVALID_ARGUMENT


class TooLarge(Refusal):
    reason, http_status, grpc_code = "too_large", 413, StatusCode.RESOURCE_EXHAUSTED


class Unsupported(Refusal):
    reason, http_status, grpc_code = "unsupported", 415, StatusCode.INVALID_ARGUMENT


class Busy(Refusal):
    """The one that senders retry."""

    reason, http_status, grpc_code = "busy", 503, StatusCode.UNAVAILABLE
