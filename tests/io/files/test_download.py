"""Downloads from a server that the test starts on the loopback interface. No other host is contacted."""

import shutil
import ssl
import subprocess
import time

import pytest
from loopback_server import PHOTO_BYTES, run_server

from sipcv.io.files import download
from sipcv.io.files.download import DownloadError, DownloadLimits, fetch_url, is_public_address


@pytest.fixture
def server():
    with run_server() as running_server:
        yield running_server


@pytest.mark.parametrize(
    ("path", "expected_message"),
    [
        ("/infinite-body", "larger than"),
        ("/gzip-bomb", "larger than"),
        ("/slow-body", "timed out after"),
        ("/slow-header", "timed out after"),
        ("/long-retry-after", "wait of 9999 s"),
        ("/truncated", "truncated"),
        ("/redirect-loop", "redirects"),
        ("/redirect-to-file", "not an HTTP"),
    ],
)
def test_fetch_url_beyond_limits_raises_download_error(server, path, expected_message):
    limits = DownloadLimits(max_megabytes=1, timeout=0.5, allow_private=True)
    with pytest.raises(DownloadError, match=expected_message):
        fetch_url(server.url + path, limits)


def test_fetch_url_rejects_loopback_by_default_and_after_redirect(server, monkeypatch):
    with pytest.raises(DownloadError, match="private or loopback"):
        fetch_url(server.url + "/photo", DownloadLimits())
    assert not server.request_counts

    is_public_results = iter([True, False])  # The test server counts as public for the first request only.
    monkeypatch.setattr(download, "is_public_address", lambda _: next(is_public_results))
    with pytest.raises(DownloadError, match="private or loopback"):
        fetch_url(server.url + "/redirect", DownloadLimits())
    assert server.request_counts == {"/redirect": 1}


def test_is_public_address_rejects_private_and_special_ranges():
    """The addresses are only parsed; no connection is made."""
    private_ipv4 = ["10.0.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0", "224.0.0.1"]
    private_ipv6 = ["::1", "fe80::1%0", "fd00::1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"]
    assert not any(map(is_public_address, private_ipv4 + private_ipv6))
    assert all(map(is_public_address, ["11.0.0.1", "2a00::1", "::ffff:11.0.0.1"]))


@pytest.mark.parametrize("path", ["/redirect-non-ascii", "/early-hints", "/gzip", "/retry-after"])
def test_fetch_url_with_unusual_response_returns_content(server, path):
    start_time = time.monotonic()
    assert fetch_url(server.url + path, DownloadLimits(allow_private=True)) == PHOTO_BYTES
    if path == "/redirect-non-ascii":
        assert server.request_counts["/r%C3%ADo"] == 1
    if path == "/retry-after":
        assert time.monotonic() - start_time >= 2


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_fetch_url_over_https_verifies_certificate_and_host_name(server, tmp_path, monkeypatch):
    key_path = tmp_path / "key.pem"
    certificate_path = tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*command.split(), "-keyout", key_path, "-out", certificate_path], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, key_path)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    limits = DownloadLimits(allow_private=True)

    with pytest.raises(DownloadError, match="signed"):
        fetch_url(f"https://localhost:{server.server_port}/photo", limits)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    assert fetch_url(f"https://localhost:{server.server_port}/photo", limits) == PHOTO_BYTES
    with pytest.raises(DownloadError, match="mismatch"):
        fetch_url(f"https://127.0.0.1:{server.server_port}/photo", limits)
