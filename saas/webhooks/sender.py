"""Makes one delivery attempt: a signed POST, with a timeout, to an allowed address."""

import asyncio
import errno
import socket
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import unquote_to_bytes

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from standardwebhooks import Webhook
from werkzeug.http import parse_date
from yarl import URL

from backends.sql.ids import get_time_ms
from saas.log import describe_error, log_event
from saas.webhooks import addresses
from saas.webhooks.retries import Attempt
from saas.webhooks.urls import parse_encoded_url

ATTEMPT_TIMEOUT_SECONDS = 15
"""The timeout of a whole attempt, from the DNS lookup to the response headers."""
MAX_DRAIN_BYTES = 16 * 1024
DRAIN_TIMEOUT_SECONDS = 1
"""Only the status is used. The body is drained so that the connection can be reused."""
KEEP_ALIVE_SECONDS = 1
"""Below servers' idle timeouts, so that no attempt reuses a connection that is being closed."""
MAX_DNS_THREADS = 1000


class _Resolver(AbstractResolver):
    """Uses one thread per lookup, because slow lookups would exhaust asyncio's default pool."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(MAX_DNS_THREADS, "dns-lookup")

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        lookup = self._executor.submit(addresses.resolve_host, host)
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for address in await asyncio.wrap_future(lookup)
        ]

    async def close(self) -> None:
        self._executor.shutdown(wait=False)


class Sender:
    """Must be constructed on the event loop that uses it."""

    def __init__(self, allowed_networks: addresses.Networks) -> None:
        self._allowed_networks = allowed_networks
        self._resolver = _Resolver()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0,  # The dispatcher limits concurrency per endpoint.
                keepalive_timeout=KEEP_ALIVE_SECONDS,
                resolver=self._resolver,
                socket_factory=self._open_socket,
            ),
            headers={"Content-Type": "application/json", "User-Agent": "Oncegate"},
            skip_auto_headers=["Accept-Encoding"],
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            trust_env=False,  # With a proxy, `_open_socket` would check the proxy's address.
        )

    async def close(self) -> None:
        await self._session.close()
        await self._resolver.close()

    def _open_socket(self, info: aiohttp.AddrInfoType) -> socket.socket:
        """Check the resolved address of every new connection, which prevents DNS rebinding."""
        family, socket_type, protocol, _, address = info
        if not addresses.is_address_allowed(address[0], self._allowed_networks):
            raise OSError(errno.EACCES, "not a public address")
        return socket.socket(family, socket_type, protocol)

    async def send(self, url: str, secrets: list[str], event_id: str, body: bytes) -> Attempt:
        started_ms, started_at = get_time_ms(), time.monotonic()
        status, error, retry_after = None, None, 0.0
        try:
            target = parse_encoded_url(url)
            headers = _build_signature_headers(secrets, event_id, body)
            headers |= _build_basic_auth_header(target)
            async with asyncio.timeout(ATTEMPT_TIMEOUT_SECONDS):
                response = await self._session.post(
                    target.with_user(None), data=body, headers=headers, allow_redirects=False
                )
            async with response:
                if not response.content.is_eof():
                    await _drain_response(response)
            status = response.status
            if not 200 <= status < 300:
                error = f"The status was {status}, not 2xx."
                error += " Redirects are not followed." if 300 <= status < 400 else ""
                retry_after = parse_retry_after(response.headers.get("Retry-After", ""))
        except Exception as exception:
            error = _describe_error(exception)
        duration_ms = round((time.monotonic() - started_at) * 1000)
        return Attempt(started_ms, duration_ms, status, error, retry_after)


async def _drain_response(response: aiohttp.ClientResponse) -> None:
    with suppress(Exception):
        async with asyncio.timeout(DRAIN_TIMEOUT_SECONDS):
            await response.content.readexactly(MAX_DRAIN_BYTES)


def _build_signature_headers(secrets: list[str], event_id: str, body: bytes) -> dict[str, str]:
    now = datetime.now(UTC)
    signatures = (Webhook(secret).sign(event_id, now, body) for secret in secrets)
    return {
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signatures),
    }


def _build_basic_auth_header(url: URL) -> dict[str, str]:
    """Encode the URL's credentials byte for byte. aiohttp supports only Latin-1."""
    if not (url.raw_user or url.raw_password):
        return {}
    credentials = unquote_to_bytes(f"{url.raw_user or ''}:{url.raw_password or ''}")
    return {"Authorization": f"Basic {b64encode(credentials).decode()}"}


def parse_retry_after(retry_after: str) -> float:
    """Parse seconds or an HTTP date into a delay in seconds. Return 0 for any other value."""
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(OverflowError):
        if date := parse_date(retry_after):
            return max(date.timestamp() - time.time(), 0)
    return 0


def _describe_error(error: Exception) -> str:
    """Return a fixed message: `error` may quote the URL, the response or an internal address."""
    match error:
        case TimeoutError():
            return f"Timed out after {ATTEMPT_TIMEOUT_SECONDS} s."
        case aiohttp.ClientConnectorDNSError():
            return "The host's name could not be resolved."
        case aiohttp.ClientConnectorCertificateError():
            return "The TLS certificate is not valid for the host, or is not trusted."
        case aiohttp.ClientSSLError():
            return "The TLS handshake failed."
        case aiohttp.ClientConnectorError(errno=errno.EACCES):
            return "The host's address is not public."
        case aiohttp.ClientConnectorError():
            return "The connection was refused, or the host can't be reached."
        case aiohttp.ClientConnectionError():
            return "The connection was closed without a response."
        case aiohttp.ClientResponseError():
            return "The response is not valid HTTP."
    log_event("worker_error", job="webhooks", cause=describe_error(error))
    return "The request could not be made."
