"""Downloads from untrusted URLs: HTTP(S) only, from public addresses only, with limits on size and time."""

import http.client
import ipaddress
import socket
import string
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import NamedTuple
from urllib.parse import quote, urljoin

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError, HTTPError, InvalidHeader

from sipcv import __version__

_MAX_REDIRECTS = 5
_MAX_ATTEMPTS = 3
_CHUNK_BYTES = 1 << 16
_RETRYABLE_STATUSES = {408, 429, 500, 502, 503, 504}
_GLOBAL_UNICAST_NETWORK = ipaddress.ip_network("2000::/3")
_NAT64_NETWORK = ipaddress.ip_network("64:ff9b::/96")


class DownloadError(ValueError):
    """A download has failed permanently. The message is the reason."""


class DownloadLimits(NamedTuple):
    """The limits of one download. ``timeout`` is in seconds, for one complete attempt including redirects."""

    max_megabytes: float = 50
    timeout: float = 60
    allow_private: bool = False


def fetch_url(url: str, limits: DownloadLimits) -> bytes:
    """Return the body of ``url``, in at most three attempts.

    No proxy is used, because it would resolve the host name again and so bypass the address check.
    """
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        retry_delay = 0.5 * attempt
        deadline = time.monotonic() + limits.timeout
        try:
            with _follow_redirects(url, limits, deadline) as response:
                if response.status == 200:
                    return _read_body(response, limits)
                reason = f"HTTP status {response.status}"
                with suppress(InvalidHeader):
                    retry_delay = urllib3.Retry().get_retry_after(response) or retry_delay
                if response.status not in _RETRYABLE_STATUSES:
                    raise DownloadError(reason)
                if retry_delay > max(limits.timeout, _MAX_ATTEMPTS):
                    raise DownloadError(f"{reason}, and the server asks for a wait of {retry_delay:.0f} s")
        except DownloadError:
            raise
        except (ValueError, http.client.InvalidURL) as error:
            raise DownloadError(getattr(error, "verify_message", None) or f"not a valid URL ({error})") from error
        except (OSError, HTTPError, http.client.HTTPException) as error:
            reason = getattr(error.__cause__ or error, "strerror", None) or str(error) or type(error).__name__
        if attempt < _MAX_ATTEMPTS:
            time.sleep(retry_delay)
    raise DownloadError(reason)


def is_public_address(address: str) -> bool:
    """Return whether an IP address is public. An IPv6 address that embeds an IPv4 address is classified by that."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    if ip.version == 6:
        embedded_ip = ip.ipv4_mapped or ip.sixtofour
        if ip in _NAT64_NETWORK:
            embedded_ip = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)
        if embedded_ip:
            return is_public_address(str(embedded_ip))
        if ip not in _GLOBAL_UNICAST_NETWORK:
            return False
    return ip.is_global and not ip.is_multicast


@contextmanager
def _follow_redirects(url: str, limits: DownloadLimits, deadline: float) -> Iterator[urllib3.BaseHTTPResponse]:
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            with ExitStack() as stack:
                response = stack.enter_context(_send_request(urllib3.util.parse_url(url), limits, deadline, stack))
                location = response.get_redirect_location()
                if not location:
                    yield response
                    return
            # Headers are decoded as Latin-1, whichever encoding the server used.
            url = urljoin(url, quote(location, string.punctuation, "latin-1"))
        raise DownloadError("too many redirects")
    finally:
        if time.monotonic() >= deadline:
            raise TimeoutError(f"timed out after {limits.timeout:g} s")


def _send_request(
    url: urllib3.util.Url, limits: DownloadLimits, deadline: float, stack: ExitStack
) -> urllib3.BaseHTTPResponse:
    """Send a GET request to one of the validated addresses, so that a second DNS lookup cannot return another."""
    if url.scheme not in ("http", "https") or not url.host:
        raise DownloadError("rejected: not an HTTP or HTTPS URL")
    host = url.host.strip("[]")
    address_infos = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = [str(socket_address[0]) for *_, socket_address in address_infos]
    if not (limits.allow_private or all(map(is_public_address, addresses))):
        raise DownloadError("rejected: a private or loopback address (see `allow_private`)")
    for index, address in enumerate(addresses):
        remaining_count = len(addresses) - index
        timeout = max(deadline - time.monotonic(), 0.01) / remaining_count
        if url.scheme == "https":
            connection: HTTPConnection = HTTPSConnection(address, url.port, timeout=timeout, server_hostname=host)
        else:
            connection = HTTPConnection(address, url.port, timeout=timeout)
        stack.callback(connection.close)
        with suppress(ConnectTimeoutError) if remaining_count > 1 else nullcontext():
            connection.connect()
            break

    # A per-read timeout would let a slow server hold the connection indefinitely.
    deadline_timer = threading.Timer(deadline - time.monotonic(), _shut_down_socket, [connection.sock])
    deadline_timer.start()
    stack.callback(deadline_timer.cancel)
    connection.timeout = limits.timeout
    connection.response_class = _FinalResponse
    headers = urllib3.make_headers(accept_encoding="gzip", user_agent=f"sipcv/{__version__}")
    connection.request("GET", url.request_uri, headers=headers | {"Host": url.netloc or host}, preload_content=False)
    return connection.getresponse()


class _FinalResponse(http.client.HTTPResponse):
    """A response that skips every interim (1xx) status. `http.client` skips only 100."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:
            vars(self)["headers"] = None
            super().begin()


def _read_body(response: urllib3.BaseHTTPResponse, limits: DownloadLimits) -> bytes:
    max_bytes = int(limits.max_megabytes * 1e6)
    body = bytearray()
    try:
        while (response.length_remaining or 0) <= max_bytes and len(body) <= max_bytes:
            chunk = response.read(_CHUNK_BYTES)
            if not chunk:
                return bytes(body)
            body += chunk
    except urllib3.exceptions.ProtocolError as error:
        raise ConnectionError("the download was truncated") from error
    raise DownloadError(f"larger than {limits.max_megabytes:g} MB")


def _shut_down_socket(sock: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)  # Bypasses the TLS layer, which another thread is reading.
