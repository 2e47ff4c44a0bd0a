"""Voice activity detection, and the LFCC and constant-Q features against their definitions."""

import numpy as np
import pytest
from helpers import DATA_DIRECTORY, requires_data
from numpy.testing import assert_allclose
from scipy import signal

from sipcv.io.media.video import iter_windows
from sipcv.pipelines.clips.dataset import read_clips

pytest.importorskip("torch")
pytest.importorskip("av")
from media_files import make_tone

from sipcv.deep.audio_features import compute_cqt, compute_lfcc, select_active_frames

pytestmark = pytest.mark.extras


def test_select_active_frames_drops_silence_and_keeps_noise():
    noise = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    samples = np.r_[noise / 1000, noise, np.zeros(8000), make_tone(300, 1)]
    assert len(select_active_frames(samples)) == 32_000


@requires_data
def test_select_active_frames_keeps_recorded_rain():
    clips, _ = read_clips(DATA_DIRECTORY / "clips" / "audio.csv", None, None, "train")
    active_fractions = []
    for file in clips.files[clips.fine == "rain"]:
        for window in iter_windows(file, 10, 0, 0):
            active_fractions.append(len(select_active_frames(window.audio)) / len(window.audio))
    assert np.mean(active_fractions) > 0.95


def test_lfcc_matches_dct_of_log_filter_bank():
    samples = make_tone(1000, 1)
    frame = samples[5 * 512 - 512 : 5 * 512 + 512] * signal.get_window("hann", 1024)
    power = np.abs(np.fft.rfft(frame)) ** 2
    frequencies = np.fft.rfftfreq(1024, 1 / 16_000)
    band_edges = np.linspace(0, 8000, 66)
    filters = [np.interp(frequencies, band_edges[band : band + 3], [0, 1, 0]) for band in range(64)]
    log_energies = [np.log10(power @ weights + 1e-6) for weights in filters]
    dct_scales = np.sqrt(np.r_[1, [2] * 63] / 64)
    dct_matrix = np.cos(np.pi * np.outer(np.arange(64), np.arange(64) + 0.5) / 64) * dct_scales[:, None]
    assert_allclose(compute_lfcc(samples)[:, 5], dct_matrix @ log_energies, atol=1e-3)


def test_cqt_matches_correlation_with_windowed_sinusoids():
    samples = make_tone(220, 3) + make_tone(1500, 3)
    neighbour_ratio = 2 ** (2 / 9)
    expected = []
    for frequency in 55 * 2 ** (np.arange(64) / 9):
        length = 16_000 / frequency * (neighbour_ratio + 1) / (neighbour_ratio - 1)
        offsets = np.arange(-length // 2, length // 2).astype(int)
        atom = signal.get_window("hann", len(offsets)) * np.exp(2j * np.pi * frequency * offsets / 16_000)
        expected.append(abs(atom @ samples[40 * 512 + offsets]) / abs(atom).sum() * length**0.5)
    assert_allclose(compute_cqt(samples)[:, 40], expected, atol=0.03 * max(expected))
