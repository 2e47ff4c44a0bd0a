"""Helpers that write real video and audio files."""

from fractions import Fraction

import av
import numpy as np


def make_tone(hertz, seconds, rate=16_000, seed=0):
    times = np.arange(int(seconds * rate)) / rate
    noise = np.random.default_rng(seed).normal(0, 0.01, len(times))
    return (0.3 * np.sin(2 * np.pi * hertz * times) + noise).astype(np.float32)


def make_video_frame(pixels, timestamp, time_base):
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
    frame.pts = timestamp
    frame.time_base = time_base
    return frame


def write_clip(path, frames=(), times=(), sound=None, rate=16_000, channels=1, rotation=0, **options):
    """Write H.264 video and audio. `times` are the frames' timestamps in seconds, so the frame rate may vary."""
    with av.open(str(path), "w", options=options) as container:
        if len(frames):
            video = container.add_stream("libx264", rate=10, options={"preset": "ultrafast", "g": "10"})
            video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
            video.codec_context.time_base = Fraction(1, 1000)
            video.set_display_rotation(rotation)
        if sound is not None:
            layout = {1: "mono", 2: "stereo", 6: "5.1"}[channels]
            audio = container.add_stream("pcm_s16le" if path.suffix == ".wav" else "aac", rate=rate, layout=layout)
        for pixels, time in zip(frames, times, strict=True):
            container.mux(video.encode(make_video_frame(pixels, round(1000 * time), Fraction(1, 1000))))
        if len(frames):
            container.mux(video.encode())
        if sound is not None:
            samples = av.AudioFrame.from_ndarray(np.tile(sound, (channels, 1)), format="fltp", layout=layout)
            samples.rate = rate
            samples.pts = 0
            container.mux([*audio.encode(samples), *audio.encode()])
    return path


def write_video(path, frames, codec, container_format=None, tags=(), **encoder_options):
    """Write five frames per second. `encoder_options` are attributes of the codec context, such as `pix_fmt`."""
    with av.open(str(path), "w", container_format) as container:
        container.metadata.update(tags)
        video = container.add_stream(codec, rate=5)
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        for name, value in encoder_options.items():
            setattr(video.codec_context, name, value)
        for index, pixels in enumerate(frames):
            container.mux(video.encode(make_video_frame(pixels, index, Fraction(1, 5))))
        container.mux(video.encode())
    return str(path)
