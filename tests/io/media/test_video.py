import os
import sys
from fractions import Fraction

import numpy as np
import pytest
from helpers import CHINA, DATA_DIRECTORY, FLOWER, invoke_cli, read_csv_rows, requires_data, run_cli

import sipcv
from sipcv.errors import Unreadable
from sipcv.io.media.colour import HLG, PQ
from sipcv.io.media.video import SAMPLE_RATE, iter_windows, read_frame, sample_frames

pytest.importorskip("av")
from media_files import make_tone, write_clip, write_video

AREA = 10**6
PHOTO = CHINA[:426]  # H.264 requires an even height.


def make_grey_frame(level):
    return np.full((48, 64, 3), level, np.uint8)


def read_windows(path):
    return list(iter_windows(str(path), seconds=10, frame_count=10, area=AREA))


def find_peak_frequency(audio):
    return np.abs(np.fft.rfft(audio)).argmax() * SAMPLE_RATE / len(audio)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_read_frame_applies_display_rotation(tmp_path, quarter_turns):
    frames = [np.rot90(PHOTO, -quarter_turns)] * 2
    path = write_clip(tmp_path / "a.mp4", frames, [0, 1], rotation=90 * quarter_turns)
    assert np.abs(read_frame(str(path), 0, AREA).astype(int) - PHOTO).mean() < 8


def test_variable_frame_rate_clip_aligns_frames_and_audio_by_timestamp(tmp_path):
    times = [*np.arange(0, 5, 0.1), *np.arange(5, 30)]
    audio = np.concatenate([make_tone(hertz, 10, 44_100) for hertz in (300, 600, 900)])
    frames = [make_grey_frame(8 * time) for time in times]
    path = write_clip(tmp_path / "a.mkv", frames, times, audio, 44_100, channels=6)

    windows = read_windows(path)
    assert [round(window.start) for window in windows] == [0, 10, 20]
    frame_times = [frame.mean() / 8 for window in windows for frame in window.frames]
    assert frame_times == pytest.approx(np.arange(30) + 0.2, abs=0.6)
    assert [find_peak_frequency(window.audio) for window in windows] == pytest.approx([300, 600, 900], abs=1)

    samples = [(round(time), round(frame.mean() / 8)) for time, frame in sample_frames(str(path), AREA, 3)]
    assert samples[:3] == [(0, 0), (10, 10), (20, 20)]


def test_iter_windows_with_missing_track_leaves_it_empty(tmp_path):
    (video_only,) = read_windows(write_clip(tmp_path / "a.mp4", [make_grey_frame(9)] * 3, range(3)))
    (audio_only,) = read_windows(write_clip(tmp_path / "a.wav", sound=make_tone(300, 2, 8000), rate=8000))
    assert (len(video_only.frames), len(video_only.audio)) == (10, 0)
    assert (len(audio_only.frames), len(audio_only.audio)) == (0, 32_000)


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_truncated_file_or_playlist_raises(tmp_path, options):
    frames = [np.roll(CHINA[:96, :96], shift) for shift in range(90)]
    data = write_clip(tmp_path / "a.mp4", frames, np.arange(90) / 10, **options).read_bytes()
    (tmp_path / "truncated.mp4").write_bytes(data[: len(data) // 2])
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    for name in ("truncated.mp4", "playlist.mp4"):
        with pytest.raises(Unreadable):
            list(sample_frames(str(tmp_path / name), AREA, 600))
        with pytest.raises(Unreadable):
            read_windows(tmp_path / name)


def test_score_with_video_uses_sustained_peak_and_ignores_single_outlier(photos, tmp_path):
    negative_photo = FLOWER[:426]
    high_score, low_score = (row["flood"] for row in sipcv.score([PHOTO, negative_photo]))
    assert high_score > 2 * low_score
    write_clip(photos / "clip.MP4", [PHOTO if index in (3, 4) else negative_photo for index in range(7)], range(7))
    write_clip(photos / "outlier.mp4", [PHOTO if index == 3 else negative_photo for index in range(7)], range(7))
    (photos / "corrupt.mov").write_text("x")

    invoke_cli("score", photos, "-o", tmp_path / "out.csv")
    rows = {os.path.basename(row["file"]): row for row in read_csv_rows(tmp_path / "out.csv")}
    assert float(rows["clip.MP4"]["flood"]) > 2 * low_score > float(rows["outlier.mp4"]["flood"])
    assert rows["clip.MP4"]["seconds"] in ("3.0", "4.0")
    assert rows["corrupt.mov"]["status"] == "error"
    assert rows["0.jpg"]["seconds"] == ""

    invoke_cli("report", tmp_path / "out.csv", "-o", tmp_path / "out.html")
    assert f'"seconds": {rows["clip.MP4"]["seconds"]}' in (tmp_path / "out.html").read_text()

    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['av'] = None")
    result = run_cli("score", photos, env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])})
    assert "skipped 3 videos, as video needs the clips extra" in result.stderr


@requires_data
def test_iter_windows_decodes_real_videos():
    for path in (DATA_DIRECTORY / "clips" / "video").iterdir():
        (window,) = read_windows(path)
        assert len(window.frames) == 10
        assert len(window.audio) == pytest.approx(SAMPLE_RATE * window.end, rel=0.1)


@pytest.mark.parametrize(
    ("container_format", "codec"),
    [("mpegts", "libx264"), ("mpeg", "mpeg2video"), ("flv", "flv"), ("matroska", "libx264")],
)
def test_read_frame_without_suffix_detects_container_and_seeks_accurately(tmp_path, container_format, codec):
    frames = [
        np.dstack([np.full((64, 64), 20 + index), CHINA[:64, index : index + 64, :2]]).astype(np.uint8)
        for index in range(200)
    ]
    path = write_video(tmp_path / "download", frames, codec, container_format, gop_size=40, bit_rate=10**6)
    for seconds in (0, 12, 33, 39):
        assert read_frame(path, seconds, AREA)[..., 0].mean() == pytest.approx(20 + 5 * seconds, abs=4)
    assert [row["status"] for row in sipcv.score(tmp_path, model="classical")] == ["ok"]


def test_score_with_one_corrupt_frame_succeeds(tmp_path):
    path = tmp_path / "a.avi"
    write_video(path, [CHINA[:240, left : left + 320] for left in range(20)], "mjpeg", pix_fmt="yuvj420p")
    data = bytearray(path.read_bytes())
    start = data.index(b"\xff\xd8", len(data) // 2)
    end = data.index(b"\xff\xd9", start)
    data[start:end] = b"\1" * (end - start)
    path.write_bytes(data)
    assert sipcv.score(path)[0]["status"] == "ok"


def test_video_pixel_aspect_ratio_and_position_are_read(tmp_path):
    tags = {"location": "-30.0350-051.2300/"}
    path = write_video(tmp_path / "a.mp4", [PHOTO[:, ::2]] * 2, "libx264", tags=tags, sample_aspect_ratio=Fraction(2))
    assert read_frame(path, 0, AREA).shape == PHOTO.shape
    assert sipcv.score(path, gps=True)[0]["longitude"] == -51.23


@pytest.mark.parametrize(
    ("transfer_function", "grey_signal", "white_signal"), [(PQ, 0.38, 0.58), (HLG, 0.38, 0.75)], ids=["PQ", "HLG"]
)
def test_read_frame_maps_hdr_reference_levels_to_srgb(tmp_path, transfer_function, grey_signal, white_signal):
    """The signal levels are from ITU-R BT.2408. Its grey card has 26 of white's 203 nits, which is 100 in sRGB."""
    pixels = np.hstack([make_grey_frame(round(255 * grey_signal)), make_grey_frame(round(255 * white_signal))])
    path = write_video(tmp_path / "a.mp4", [pixels] * 2, "libx264", color_trc=transfer_function)
    frame = read_frame(path, 0, AREA)
    assert frame[:, :50].mean() == pytest.approx(100, abs=5)
    assert frame[:, -50:].mean() > 240


def test_score_with_non_utf8_video_tag_succeeds(tmp_path):
    path = tmp_path / "a.mp4"
    write_video(path, [PHOTO[:, ::2]] * 2, "libx264", tags={"title": "cafe!"})
    path.write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9!"))
    assert [row["status"] for row in sipcv.score(path, gps=True)] == ["ok"]
