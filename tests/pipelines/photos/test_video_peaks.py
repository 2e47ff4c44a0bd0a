"""The best frame and the intervals of a video."""

from sipcv.pipelines.photos.video_peaks import (
    VideoInterval,
    find_video_peaks,
    format_video_intervals,
    parse_video_intervals,
)


def test_find_video_peaks_ignores_single_frame_peaks():
    scores = [0.97, 0, 0, 0.9, 0, 0, 0.5, 0.6, 0, 0, 0.6, 0.8, 0.7]
    frames = [(time, {"flood": score}) for time, score in enumerate(scores)]
    peaks = find_video_peaks(frames, {}, {"flood": 0.5})["flood"]
    assert peaks == (0.7, 11, ((10, 12, 11), (6, 7, 7)))
    assert format_video_intervals(peaks.intervals) == "6..7@7 10..12@11"


def test_parse_video_intervals_returns_empty_list_for_invalid_number():
    assert parse_video_intervals("6..8.5@7 11..12@12") == [VideoInterval(6, 8.5, 7), VideoInterval(11, 12, 12)]
    assert parse_video_intervals("6..8@7.1.2") == []
