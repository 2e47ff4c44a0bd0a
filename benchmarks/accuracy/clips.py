"""Fusion accuracy on clips composed from real photos and real audio; then time and memory on real videos.

Each class is a pair, such as "flood siren", so neither modality alone determines it.

python -m benchmarks.accuracy.clips DATA
"""

import itertools
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import av
import cv2

import sipcv
from benchmarks.process import measure_command
from sipcv.bench.timing import SIPCV, time_tools
from sipcv.io.media.video import SAMPLE_RATE, iter_windows
from sipcv.pipelines import clips
from sipcv.pipelines.clips.dataset import read_clips
from sipcv.pipelines.photos.training.dataset import read_labels

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from media_files import write_clip

SOUND_CLASSES = ("siren", "rain")
CLIPS_PER_CLASS = {"train": 12, "test": 8}


def compose_clips(data_directory, output_directory):
    """Write the clips and return the path of their labels. Each photo and recording is used once, in its own split."""
    lines = ["file,coarse,fine,split"]
    for split, clip_count in CLIPS_PER_CLASS.items():
        photos = read_labels(data_directory / "photos" / "labels.csv", ["flood"], split, split)
        recordings, _ = read_clips(data_directory / "clips" / "audio.csv", None, split, split)
        photo_files = {
            "flood": iter(photos.files[photos.labels["flood"] > 0]),
            "wildfire": iter(photos.files[photos.events == "greece_wildfire_2018"]),
        }
        audio_files = {sound: iter(recordings.files[recordings.fine == sound]) for sound in SOUND_CLASSES}
        for scene, sound, index in itertools.product(photo_files, SOUND_CLASSES, range(clip_count)):
            file_name = f"{split}-{scene}-{sound}-{index}.mp4"
            frame = cv2.resize(sipcv.read_image(next(photo_files[scene])), (320, 240))
            first_window = next(iter_windows(next(audio_files[sound]), 10, 0, 0))
            write_clip(output_directory / file_name, [frame] * 2, [0, 1], first_window.audio[: 4 * SAMPLE_RATE])
            lines.append(f"{file_name},{scene},{scene} {sound},{split}")
    labels_path = output_directory / "labels.csv"
    labels_path.write_text("\n".join(lines))
    return labels_path


def write_looped_video(source, output_path, repeat_count):
    """Concatenate ``repeat_count`` copies of a video without re-encoding it."""
    with av.open(str(output_path), "w") as output:
        with av.open(str(source)) as video:
            streams = [output.add_stream_from_template(stream) for stream in video.streams]
            period_seconds = video.duration / 1e6 + 0.1
        for repetition in range(repeat_count):
            with av.open(str(source)) as video:
                for packet in video.demux():
                    if packet.dts is None:
                        continue
                    offset = round(repetition * period_seconds / packet.time_base)
                    packet.pts += offset
                    packet.dts += offset
                    packet.stream = streams[packet.stream.index]
                    output.mux(packet)


def run_clips_command(*arguments):
    subprocess.run([sys.executable, "-m", "sipcv", "clips", *arguments], check=True, capture_output=True)


def main(data_directory, temporary_directory):
    labels_path = compose_clips(data_directory, temporary_directory)
    model_path = temporary_directory / "model.npz"
    metrics_path = temporary_directory / "metrics.json"
    for inputs in ("visual", "audio", "both"):  # The measurements below use the last model.
        run_clips_command("train", labels_path, "--inputs", inputs, "-o", model_path)
        run_clips_command("evaluate", labels_path, "--model", model_path, "-o", metrics_path)
        accuracy = json.loads(metrics_path.read_text())["fine"]["accuracy"]
        print(f"composed, {inputs}: accuracy {accuracy:.3f}", flush=True)

    videos = sorted((data_directory / "clips" / "video").iterdir())
    looped_path = temporary_directory / "long.mkv"
    for repeat_count in (3, 12):
        write_looped_video(videos[-1], looped_path, repeat_count)
        measure_command(
            f"a video repeated {repeat_count} times", "clips", "classify", looped_path, "--model", model_path
        )

    model = sipcv.load_model(model_path)
    for video in videos:
        (row,) = clips.classify(video, model)
        (measure,) = time_tools(video.name, {SIPCV: partial(clips.classify, video, model)}, min_rounds=1)
        print(f"{video.name}, {row['end']} s, {row['inputs']}: {measure.value / 1000:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), Path(directory))
