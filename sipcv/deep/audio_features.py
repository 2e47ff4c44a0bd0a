"""MHGSA's audio input: LFCC and constant-Q spectrograms of the active frames. Requires librosa."""

import warnings
from types import ModuleType

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.errors import import_optional

SAMPLE_RATE = 16_000
BIN_COUNT = 64
MIN_FRAME_COUNT = 128
HOP_LENGTH = 512
WINDOW_LENGTH = 1024
SILENCE_THRESHOLD = 1e-4
"""Audio whose peak is below this amplitude, -80 dBFS, counts as silent."""

_VAD_FRAME_LENGTH = 400  # 25 ms.
_MIN_RELATIVE_ENERGY = 1e-3  # 30 dB below the loudest frame.
_MAX_ZERO_CROSSING_RATE = 0.75  # White noise has 0.5, and rain and hail have no more, so they count as active.
_MIN_ACTIVE_FRAMES = 4


def select_active_frames(samples: NDArray[float32]) -> NDArray[float32]:
    """Concatenate the frames with high energy and a low zero-crossing rate, or return all samples if few qualify."""
    frame_count = len(samples) // _VAD_FRAME_LENGTH
    frames = samples[: frame_count * _VAD_FRAME_LENGTH].reshape(-1, _VAD_FRAME_LENGTH)
    centred = frames - frames.mean(axis=1, keepdims=True)
    energy = np.square(centred).sum(axis=1)
    zero_crossing_rate = np.diff(np.signbit(centred), axis=1).mean(axis=1)
    is_loud = energy > _MIN_RELATIVE_ENERGY * energy.max(initial=0)
    is_active = is_loud & (zero_crossing_rate < _MAX_ZERO_CROSSING_RATE)
    return frames[is_active].ravel() if is_active.sum() >= _MIN_ACTIVE_FRAMES else samples


def compute_lfcc(samples: NDArray[float32]) -> NDArray[float32]:
    """Return the DCT of the log10 power in 64 linearly spaced triangular filters, of shape (64, n_frames)."""
    from scipy.fft import dct

    power = np.abs(_import_librosa().stft(samples, n_fft=WINDOW_LENGTH, hop_length=HOP_LENGTH)) ** 2
    frequencies = np.linspace(0, BIN_COUNT + 1, len(power))  # In units of the filter spacing.
    filter_centres = np.arange(1, BIN_COUNT + 1)[:, None]
    filter_bank = np.maximum(1 - np.abs(frequencies - filter_centres), 0)
    return dct(np.log10(filter_bank @ power + 1e-6), axis=0, norm="ortho").astype(float32)


def compute_cqt(samples: NDArray[float32]) -> NDArray[float32]:
    """Return constant-Q magnitudes, with 9 bins per octave from 55 Hz to 7 kHz, of shape (64, n_frames)."""
    # librosa warns when it pads the low octaves of a short signal.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        spectrum = _import_librosa().cqt(
            samples, sr=SAMPLE_RATE, hop_length=HOP_LENGTH, fmin=55, n_bins=BIN_COUNT, bins_per_octave=9
        )
    return np.abs(spectrum)


def compute_audio_features(samples: NDArray[float32]) -> NDArray[float32]:
    """Return both spectrograms, of shape (2, 64, n_frames). Short audio is repeated to 128 frames (4 s)."""
    active = select_active_frames(samples)
    active = active / max(np.abs(active).max(), SILENCE_THRESHOLD)
    active = np.resize(active, max(len(active), MIN_FRAME_COUNT * HOP_LENGTH))
    return np.stack([compute_lfcc(active) / 4, np.log10(compute_cqt(active) + 1e-3) + 1])


def _import_librosa() -> ModuleType:
    return import_optional("librosa", "clips", "Audio")
