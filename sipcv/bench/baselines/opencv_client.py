"""Client for `opencv_server`, which runs in another Python interpreter whose OpenCV has SURF."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

OPENCV_SURF = "OpenCV SURF"


class OpenCVClient:
    """Call the methods of `opencv_server.OpenCVServer`. A call costs about 50 µs, and arrays are passed as files."""

    def __init__(self, process: Any, temporary_directory: Path) -> None:
        self._process = process
        self._exchange_path = temporary_directory / "exchange.npz"

    def call_method(self, method_name: str, **arguments: Any) -> Any:
        """Return the result of a server method. The arguments and the result must be serialisable as JSON."""
        with suppress(BrokenPipeError):
            print(json.dumps([method_name, arguments]), file=self._process.stdin, flush=True)
        try:
            response = json.loads(self._process.stdout.readline())
        except json.JSONDecodeError:
            raise ValueError(
                f"`peer` must be a Python executable with NumPy and OpenCV, got {self._process.args[0]}"
            ) from None
        if "result" not in response:
            raise ValueError(f"{method_name} failed in the `peer` process: {response['error']}")
        return response["result"]

    def send_images(self, images: list[NDArray[np.uint8]]) -> None:
        """Set the images that the server's detection and description methods process."""
        np.savez(self._exchange_path, *images)
        self.call_method("load_images", path=str(self._exchange_path))

    def extract_features(self, image: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the (x, y) coordinates and the descriptors of an image's oriented SURF keypoints."""
        self.send_images([image])
        self.call_method("save_features", path=str(self._exchange_path), upright=False)
        with np.load(self._exchange_path) as arrays:
            return arrays["coordinates"], arrays["descriptors"]


@contextmanager
def start_opencv_server(python_executable: str, temporary_directory: Path) -> Iterator[OpenCVClient | None]:
    """Start the server and yield its client, or None if the OpenCV of ``python_executable`` has no SURF."""
    command = [python_executable, "-I", str(Path(__file__).with_name("opencv_server.py"))]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    try:
        client = OpenCVClient(process, temporary_directory)
        yield client if client.call_method("has_surf") else None
    finally:
        process.kill()
        process.communicate()
