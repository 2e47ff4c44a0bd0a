"""An HTTP server on the loopback interface for the download tests. The request path selects its behaviour."""

import gzip
import io
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import CHINA
from PIL import Image


def encode_jpeg(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG")
    return stream.getvalue()


PHOTO_BYTES = encode_jpeg(CHINA)

_REDIRECTS = {
    "/redirect": "/photo",
    "/redirect-loop": "/redirect-loop",
    "/redirect-to-file": f"file://{__file__}",
    "/redirect-non-ascii": "/río".encode().decode("latin-1"),
}
_STATUSES = dict.fromkeys(_REDIRECTS, 302) | {"/not-found": 404, "/long-retry-after": 429}
_FIRST_REQUEST_STATUSES = _STATUSES | {"/flaky": 503, "/retry-after": 429}
_HEADERS = {
    "/truncated": ("Content-Length", len(PHOTO_BYTES) + 1),
    "/retry-after": ("Retry-After", 2),
    "/long-retry-after": ("Retry-After", 9999),
    "/gzip": ("Content-Encoding", "gzip"),
    "/gzip-bomb": ("Content-Encoding", "gzip"),
    **{path: ("Location", location) for path, location in _REDIRECTS.items()},
}
_BODIES = {"/html": b"<html>", "/gzip": gzip.compress(PHOTO_BYTES), "/gzip-bomb": gzip.compress(bytes(20_000_000))}


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_counts[self.path] += 1
        with suppress(OSError):  # The client disconnects when it reaches a limit.
            self._write_response()

    def log_message(self, *_):
        pass

    def _write_response(self):
        if self.path == "/early-hints":
            self.wfile.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
        elif self.path == "/slow-header":
            self._write_until_disconnected(b"H", delay=0.02)
        statuses = _FIRST_REQUEST_STATUSES if self.server.request_counts[self.path] == 1 else _STATUSES
        self.send_response(statuses.get(self.path, 200))
        self.send_header(*_HEADERS.get(self.path, ("Connection", "close")))
        self.end_headers()
        if self.path == "/infinite-body":
            self._write_until_disconnected(PHOTO_BYTES, delay=0)
        elif self.path == "/slow-body":
            self._write_until_disconnected(b"x", delay=0.02)
        self.wfile.write(_BODIES.get(self.path, PHOTO_BYTES))

    def _write_until_disconnected(self, chunk, delay):
        while True:
            self.wfile.write(chunk)
            time.sleep(delay)


@contextmanager
def run_server():
    """Yield a running server with its base `url` and the `request_counts` of each path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _RequestHandler) as server:
        server.request_counts = Counter()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
