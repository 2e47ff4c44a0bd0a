"""Video and audio decoding with PyAV. Frames are returned upright, and audio as mono at `SAMPLE_RATE`."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.image_conversion import check_image_size
from sipcv.errors import Unreadable, import_optional
from sipcv.io.files.archives import open_binary
from sipcv.io.media.colour import HLG, PQ, from_hdr

SAMPLE_RATE = 16_000
MAX_HOURS = 24
# FFmpeg also treats playlists and scripts as formats, and those would open other files and URLs.
_ALLOWED_FORMATS = "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,wav,w64,mp3,flac,aac,amr,aiff,caf"
_MIN_SEEK_SECONDS = 8  # Over a shorter gap, sequential decoding is cheaper than restarting at a key frame.
_MIN_DECODED_FRACTION = 0.9
_MIN_VALID_PACKET_FRACTION = 0.5
_MAX_READ_ERRORS = 100


class ClipWindow(NamedTuple):
    """An interval of a clip, in seconds. ``frames`` or ``audio`` is empty if the file has no such track."""

    start: float
    end: float
    frames: list[NDArray[np.uint8]]
    audio: NDArray[np.float32]


def sample_frames(path: str, area: int, max_frames: int) -> Iterator[tuple[float, NDArray[np.uint8]]]:
    """Yield the timestamp and pixels of one frame per second, or of ``max_frames`` spread over a longer video."""
    with _open_container(path) as container:
        if _find_video_stream(container) is None:
            raise Unreadable("it has no video track")
        interval = max(_get_duration(container) / max_frames, 1)
        frames = _iter_frames_at(container, itertools.count(0, interval))
        for timestamp, frame in itertools.islice(frames, max_frames + 1):
            yield timestamp, _to_display_pixels(container, frame, area)


def read_frame(path: str, seconds: float, area: int) -> NDArray[np.uint8]:
    """Return the frame that is displayed at ``seconds``, with at most about ``area`` pixels."""
    with _open_container(path) as container:
        timestamps = [0, seconds + 0.005] if _find_video_stream(container) else []
        frames = [frame for _, frame in _iter_frames_at(container, timestamps, repeat_frames=True)]
        if not frames:
            raise Unreadable("it has no video track")
        return _to_display_pixels(container, frames[-1], area)


def iter_windows(
    path: str, seconds: float, frame_count: int, area: int, include_audio: bool = True
) -> Iterator[ClipWindow]:
    """Split a clip into equal windows of about ``seconds``, with ``frame_count`` frames each, decoded lazily."""
    with _open_container(path) as video_container, _open_container(path) as audio_container:
        duration = _get_duration(video_container)
        window_count = max(round(duration / seconds), 1)
        window_seconds = duration / window_count if duration else seconds
        timestamps: Iterable[float] = ()
        if frame_count and _find_video_stream(video_container):
            timestamps = ((index + 0.5) * window_seconds / frame_count for index in itertools.count())
        frames = _iter_frames_at(video_container, timestamps, repeat_frames=True)
        audio_chunks = _iter_audio_chunks(audio_container, window_seconds) if include_audio else iter(())
        for index in range(window_count) if duration else itertools.count():
            window_frames = itertools.islice(frames, frame_count)
            images = [_to_display_pixels(video_container, frame, area) for _, frame in window_frames]
            audio = next(audio_chunks, np.empty(0, np.float32))
            if not (images or len(audio) or duration):
                break
            yield ClipWindow(index * window_seconds, (index + 1) * window_seconds, images, audio)
        # Truncation is detected only at the end of each stream.
        for _ in itertools.chain(itertools.islice(frames, frame_count), audio_chunks):
            pass


def read_video_tags(path: str) -> dict[str, str]:
    """Return the container's metadata, with lower-case keys."""
    with _open_container(path) as container:
        return {name.lower(): value for name, value in container.metadata.items()}


def _import_av() -> ModuleType:
    return import_optional("av", "clips", "Video and sound")


@contextlib.contextmanager
def _open_container(path: str) -> Iterator[Any]:
    av = _import_av()
    options = {"format_whitelist": _ALLOWED_FORMATS}
    try:
        with open_binary(path) as stream, av.open(stream, "r", options=options) as container:
            if _get_duration(container) > MAX_HOURS * 3600:
                raise Unreadable(f"too long: the limit is {MAX_HOURS} hours")
            yield container
    except av.FFmpegError as error:
        raise Unreadable(f"corrupt, or not a video or audio file ({error.strerror})") from error
    except Unreadable:
        raise
    except (OSError, ValueError) as error:
        raise Unreadable(getattr(error, "strerror", None) or str(error)) from error


def _get_duration(container: Any) -> float:
    """Return the duration in seconds, or 0 if the file declares none, as in a browser's recording."""
    return max(container.duration or 0, 0) / 1e6


def _get_start_time(container: Any) -> float:
    return (container.start_time or 0) / 1e6


def _find_video_stream(container: Any) -> Any:
    """Return the first video stream that is not the cover art of an audio file, or None."""
    streams = (stream for stream in container.streams.video if not stream.disposition & stream.disposition.attached_pic)
    return next(streams, None)


def _decode_stream(container: Any, stream: Any) -> Iterator[Any]:
    """Yield the frames of ``stream``, skipping corrupt packets. Raise at its end if most packets were corrupt."""
    av = _import_av()
    valid_count = 0
    corrupt_count = 0
    for _ in range(_MAX_READ_ERRORS):
        with contextlib.suppress(av.InvalidDataError):
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    corrupt_count += 1
                else:
                    valid_count += 1
                    yield from frames
            break
    packet_count = valid_count + corrupt_count
    if valid_count < _MIN_VALID_PACKET_FRACTION * packet_count:
        raise Unreadable(f"corrupt: {corrupt_count:,} of {packet_count:,} packets cannot be decoded")


def _seek_key_frame(container: Any, stream: Any, timestamp: float) -> Iterator[Any]:
    """Return the frames from a key frame at or before ``timestamp``.

    In a format without an index, a seek may overshoot, so it is repeated with an exponentially growing offset.
    """
    start_time = _get_start_time(container)
    offset = 0.0
    while True:
        container.seek(int(max(start_time + timestamp - offset, 0) / stream.time_base), stream=stream)
        frames = _decode_stream(container, stream)
        if offset > timestamp + _MIN_SEEK_SECONDS:
            return frames
        earlier_frames = itertools.takewhile(lambda frame: (frame.time or 0) - start_time <= timestamp, frames)
        with contextlib.suppress(Unreadable):
            key_frame = next((frame for frame in earlier_frames if frame.key_frame), None)
            if key_frame:
                return itertools.chain([key_frame], frames)
        offset = 3 * offset + 1


def _iter_frames_at(
    container: Any, timestamps: Iterable[float], repeat_frames: bool = False
) -> Iterator[tuple[float, Any]]:
    """Yield the frame that is displayed at each of ``timestamps``, and its own timestamp.

    Frames are selected by presentation time, which supports variable frame rates. A frame that spans several
    ``timestamps`` is yielded once, unless ``repeat_frames`` is set.
    """
    stream = _find_video_stream(container)
    start_time = _get_start_time(container)
    frames = _decode_stream(container, stream)
    min_seek_seconds = _MIN_SEEK_SECONDS
    current_frame = None
    next_frame = None
    last_yielded_frame = None

    def get_timestamp(frame: Any) -> float:
        return (frame.time or 0) - start_time

    for timestamp in timestamps:
        check_image_size(stream.codec_context.height, stream.codec_context.width)
        if next_frame and timestamp - get_timestamp(next_frame) > min_seek_seconds:
            timestamp_before_seek = get_timestamp(next_frame)
            frames = _seek_key_frame(container, stream, timestamp)
            next_frame = next(frames, None) or next_frame
            if get_timestamp(next_frame) <= timestamp_before_seek:  # Key frames are too sparse for this distance.
                min_seek_seconds *= 4
        while next_frame is None or get_timestamp(next_frame) <= timestamp:
            current_frame = next_frame or current_frame
            next_frame = next(frames, None)
            if next_frame is None:
                break
        frame = current_frame or next_frame
        if frame is None:
            raise Unreadable("corrupt: no frame can be decoded")
        if next_frame is None:
            end_time = get_timestamp(frame) + float((frame.duration or 0) * stream.time_base)
            _check_decoded_duration(container, stream, end_time)
            if timestamp > end_time and not (repeat_frames and timestamp < _get_duration(container)):
                return
        if repeat_frames or frame is not last_yielded_frame:
            last_yielded_frame = frame
            yield max(get_timestamp(frame), 0), frame


def _check_decoded_duration(container: Any, stream: Any, decoded_seconds: float) -> None:
    declared_seconds = _get_duration(container) if len(container.streams) == 1 else 0
    if stream.duration:
        declared_seconds = float(stream.duration * stream.time_base)
    if decoded_seconds < _MIN_DECODED_FRACTION * declared_seconds - 1:
        raise Unreadable(f"truncated: {decoded_seconds:.0f} s of {declared_seconds:.0f} s can be decoded")


def _to_display_pixels(container: Any, frame: Any, area: int) -> NDArray[np.uint8]:
    """Convert a frame as a player displays it: with square pixels, in sRGB, and rotated."""
    pixel_aspect_ratio = float(_find_video_stream(container).sample_aspect_ratio or 1)
    display_width = frame.width * min(max(pixel_aspect_ratio, 0.1), 10)
    scale = min(math.sqrt(area / (display_width * frame.height)), 1)
    size = {"width": max(round(display_width * scale), 1), "height": max(round(frame.height * scale), 1)}
    if frame.color_trc in (PQ, HLG):
        pixels = from_hdr(frame.to_ndarray(format="rgb48le", interpolation="AREA", **size), frame.color_trc)
    else:
        pixels = frame.to_ndarray(format="rgb24", interpolation="AREA", **size)
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


def _iter_audio_chunks(container: Any, seconds: float) -> Iterator[NDArray[np.float32]]:
    """Yield the first audio track in chunks of ``seconds``. The last chunk may be shorter."""
    if not container.streams.audio:
        return
    stream = container.streams.audio[0]
    chunk_size = max(math.ceil(seconds * SAMPLE_RATE), 1)
    resampler = _import_av().AudioResampler("fltp", rate=SAMPLE_RATE)
    buffers: list[NDArray[np.float32]] = []
    buffered_count = 0
    yielded_count = 0
    for frame in itertools.chain(_decode_stream(container, stream), [None]):  # None flushes the resampler.
        for resampled_frame in resampler.resample(frame):
            buffers.append(np.nan_to_num(resampled_frame.to_ndarray()).mean(axis=0))
            buffered_count += len(buffers[-1])
        while buffered_count >= chunk_size:
            samples = np.concatenate(buffers)
            buffers = [samples[chunk_size:]]
            buffered_count -= chunk_size
            yielded_count += chunk_size
            yield samples[:chunk_size]
    _check_decoded_duration(container, stream, (yielded_count + buffered_count) / SAMPLE_RATE)
    if buffered_count:
        yield np.concatenate(buffers)
