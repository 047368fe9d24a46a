"""From a provider's error to a `ModelError`: its kind, and words that a user can act on."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from turnkeep.actors.models.contract import Failure, ModelError
from turnkeep.actors.secrets import Secrets

MAX_DETAIL = 400

OVERFLOW = re.compile(
    r"context[_ ](length|size|window|limit)|prompt is too long|input is too long|prompt too long"
    r"|maximum (prompt|model) length|exceeds the maximum number of tokens|request[_ ]too[_ ]large"
    r"|reduce the length of the messages|input is too large to process|exceeded model token limit"
    r"|maximum allowed input length|range of input length",
    re.IGNORECASE,
)
NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits|balance|funds)|credit balance|billing_(error|hard_limit|not_active)",
    re.IGNORECASE,
)
NO_TOOLS = re.compile(r"not support tool|support tool use|enable-auto-tool-choice|--jinja", re.IGNORECASE)

# Providers quote a wrong key with its middle starred out.
KEY = re.compile(r"\bsk-[\w*.-]{8,}")
MARKUP = re.compile(r"<[^<>]*>")

# An error inside a stream has no status of its own.
STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    "rate_limit_exceeded": 429,
    "invalid_prompt": 400,
}


class Rejection(ModelError):
    """The server turned down what the request holds, before it streamed anything."""

    def __init__(self, error: ModelError, status: int, detail: str) -> None:
        super().__init__(str(error), error.kind, retry_after=error.retry_after)
        self.status = status
        self.detail = detail


def http_failure(status: int, headers: Mapping[str, str], body: object, secrets: Secrets) -> ModelError:
    detail, codes = _read(body)
    kind, cause = _classify(status, f"{codes} {detail}")
    if kind == "transient" and headers.get("x-should-retry") == "false":
        kind = "refused"

    message = f"{cause} (HTTP {status}{_quoted(detail, secrets)})"
    return _rejection(ModelError(message, kind, retry_after=_retry_after(headers)), status, detail)


def stream_failure(event: Mapping[str, object], secrets: Secrets, *, at_start: bool) -> ModelError:
    """A router may send its 200 before the provider behind it has looked at the request."""
    detail, codes = _read(event)
    statuses = (
        int(code) if re.fullmatch("[45][0-9][0-9]", code) else STATUS_OF_TYPE.get(code)
        for code in codes.split()
    )
    status = next(filter(None, statuses), 500)
    kind, cause = _classify(status, f"{codes} {detail}")

    error = ModelError(f"{cause} (in its reply{_quoted(detail, secrets)})", kind)
    return _rejection(error, status, detail) if at_start else error


def _rejection(error: ModelError, status: int, detail: str) -> ModelError:
    # llama.cpp answers 500 to what its template cannot take, and OpenRouter 404 to an image.
    about_content = status in (400, 404, 415, 422, 500) and error.kind != "overflow"
    return Rejection(error, status, detail) if about_content else error


def _classify(status: int, said: str) -> tuple[Failure, str]:
    if status == 402 or NO_CREDIT.search(said):
        return "refused", "The model's account has no credit. Add some, or choose another model."
    if status == 401:
        return "refused", "The model's server did not accept the API key. Check the key."
    if status == 403:
        return "refused", "The model's server denied access. Check what the API key may use."
    if status == 413 or OVERFLOW.search(said):
        return "overflow", "The conversation is too long for the model."
    if NO_TOOLS.search(said):
        return "refused", "The model cannot call tools. Choose one that can, or turn them on in its server."
    if status in (404, 405, 501) or status < 400:
        return "refused", "The model was not found. Check its name and base_url."
    if status == 429:
        return "transient", "The model's server is limiting the rate of requests."
    if status in (408, 409) or status >= 500:
        return "transient", "The model's server failed or is overloaded."
    return "refused", "The model's server refused the request."


def _read(body: object) -> tuple[str, str]:
    """The message and the codes of an error, in any of the shapes that servers use."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    if not isinstance(body, dict):
        return (MARKUP.sub(" ", body) if isinstance(body, str) else ""), ""

    # OpenRouter passes on the words of the provider behind it as `raw`.
    metadata = body.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    detail = " ".join(str(part) for part in (body.get("message"), body.get("detail"), raw) if part)
    return detail, f"{body.get('code') or ''} {body.get('type') or ''}"


def _quoted(detail: str, secrets: Secrets) -> str:
    # Scrubbed before it is cut, so that no half of a secret is left.
    scrubbed = KEY.sub("[secret]", secrets.scrub(detail))[: 10 * MAX_DETAIL]
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in scrubbed).split())

    if len(line) > MAX_DETAIL:
        line = line[:MAX_DETAIL] + "…"
    return f": {line}" if line else ""


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "")
        try:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value) * unit
        except (ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None
