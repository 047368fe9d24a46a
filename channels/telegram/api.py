"""Requests to the Bot API. The token is part of each URL, so no URL may reach a log or an error."""

import json
import re
import ssl
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import trio

from turnkeep.channels.telegram import limits

if TYPE_CHECKING:
    import httpx2

Json = dict[str, Any]
Upload = tuple[str, bytes, str]
"""A file's name, content and media type."""

CONNECT_SECONDS = 10.0
LOOPBACK = ("localhost", "127.0.0.1", "::1")
LONGEST_DESCRIPTION = 300


class TelegramError(Exception):
    """A request failed. Unless it is of one of the two kinds below, it may have been carried out."""


class Unreachable(TelegramError):
    """The request never left."""


class Rejected(TelegramError):
    """Telegram answered with an error."""

    def __init__(self, code: int, description: str, parameters: Mapping[str, Any]) -> None:
        super().__init__(f"Telegram answered {code}: {description}".removesuffix(": "))
        self.code = code
        self.description = description
        self.retry_after: float | None = parameters.get("retry_after")
        self.new_chat: int | None = parameters.get("migrate_to_chat_id")


class BotApi:
    def __init__(self, base_url: str, token: str, timing: limits.Timing) -> None:
        parts = re.fullmatch(r"(\d+):([\w-]+)", token.strip(), re.ASCII)
        if parts is None:
            raise ValueError(
                "The Telegram token is not a bot's. Set TELEGRAM_BOT_TOKEN to what @BotFather gave you: "
                "digits, a colon, then letters and digits."
            )

        self.bot_id = int(parts[1])
        self._token, self._secret = parts[0], parts[2]
        self._base_url = base_url.rstrip("/")
        self._host = urlsplit(base_url).hostname or ""
        self._timing = timing
        self._connection: tuple[ssl.SSLContext, str | None] | None = None

    async def call(
        self,
        method: str,
        parameters: Json,
        *,
        files: Mapping[str, Upload] | None = None,
        seconds: float | None = None,
    ) -> Any:
        """The method's result, or a `TelegramError`. Parameters that are None are left out."""
        given = {name: value for name, value in parameters.items() if value is not None}
        if files:
            form = {
                name: value if isinstance(value, str) else json.dumps(value) for name, value in given.items()
            }
            body: Json = {"data": form, "files": files}
        else:
            body = {"json": given}

        seconds = seconds or (self._timing.transfer if files else self._timing.request)
        status, content = await self._request("POST", f"bot{self._token}/{method}", body, seconds)
        answer = _parse(content)
        if answer.get("ok") is not True:
            raise self._failure(status, answer)
        return answer.get("result")

    async def download(self, file_id: str) -> bytes:
        found = await self.call("getFile", {"file_id": file_id})
        if not isinstance(found, dict) or not found.get("file_path"):
            raise TelegramError(f"{self._host} did not say where the file is.")

        path = f"file/bot{self._token}/{quote(found['file_path'])}"
        status, content = await self._request("GET", path, {}, self._timing.transfer)
        if status != 200:
            raise self._failure(status, _parse(content))
        return content

    def describe(self, error: Exception) -> str:
        """A short text without the token. A bad certificate is named only in the cause of its error."""
        cause: BaseException = error
        while not str(cause) and (inner := cause.__cause__ or cause.__context__):
            if isinstance(inner, trio.Cancelled):
                break
            cause = inner
        return self._scrub(f"{type(error).__name__}: {cause}".removesuffix(": "))

    async def _request(self, verb: str, path: str, body: Json, seconds: float) -> tuple[int, bytes]:
        """Through a bare transport, because httpx2's client logs each URL.

        Each request has a new connection, so that "never sent" can be told from "sent, but unanswered".
        """
        transport = await self._transport()

        import httpx2

        timeout = {"timeout": {"connect": min(CONNECT_SECONDS, seconds / 2)}}
        try:
            request = httpx2.Request(verb, f"{self._base_url}/{path}", extensions=timeout, **body)
            with trio.fail_after(seconds):
                async with transport:
                    response = await transport.handle_async_request(request)
                    return response.status_code, await _read(response)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.InvalidURL) as error:
            failure: TelegramError = Unreachable(f"Cannot connect to {self._host}: {self.describe(error)}")
        except (httpx2.HTTPError, ssl.SSLError, trio.TooSlowError) as error:
            failure = TelegramError(f"No answer from {self._host}: {self.describe(error)}")

        # Outside the handler, so that it does not carry the request along as its context.
        raise failure

    async def _transport(self) -> "httpx2.AsyncHTTPTransport":
        try:
            if self._connection is None:
                self._connection = await trio.to_thread.run_sync(self._load)

            import httpx2

            return httpx2.AsyncHTTPTransport(verify=self._connection[0], proxy=self._connection[1])
        except (ImportError, OSError, ValueError) as error:
            advice = "Check SSL_CERT_FILE, HTTPS_PROXY and ALL_PROXY. For SOCKS, install httpx2[socks]."
            raise Unreachable(f"Cannot set up a connection ({type(error).__name__}). {advice}") from None

    def _load(self) -> tuple[ssl.SSLContext, str | None]:
        """The certificates and the proxy. This is too slow for the event loop."""
        from urllib.request import getproxies, proxy_bypass

        import httpx2

        proxies = {} if self._host in LOOPBACK or proxy_bypass(self._host) else getproxies()
        proxy = proxies.get(urlsplit(self._base_url).scheme) or proxies.get("all")
        return httpx2.create_ssl_context(), f"http://{proxy}" if proxy and "://" not in proxy else proxy

    def _failure(self, status: int, answer: Json) -> TelegramError:
        description = self._scrub(str(answer.get("description", "")))
        if status == 200 and isinstance(answer.get("error_code"), int):
            status = answer["error_code"]

        if 400 <= status < 500 and (description or status in (404, 413, 429)):
            return Rejected(status, description, answer.get("parameters") or {})
        if 300 <= status < 500:
            return Unreachable(
                f"{self._host} answered {status}, and not as the Bot API does. Check base_url."
            )
        return TelegramError(f"{self._host} answered {status} without a result. {description}".strip())

    def _scrub(self, text: str) -> str:
        return text.replace(self._secret, "[secret]")[:LONGEST_DESCRIPTION]


async def _read(response: "httpx2.Response") -> bytes:
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > limits.RESPONSE_BYTES:
            raise TelegramError(f"The answer is larger than {limits.RESPONSE_BYTES >> 20} MB.")
    return bytes(content)


def _parse(content: bytes) -> Json:
    try:
        answer = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return answer if isinstance(answer, dict) else {}
