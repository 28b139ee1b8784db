"""PSNR over a stream of frames, and any score by the second. SSIM and VMAF are in video/scores.py."""

from array import array

import numpy as np

from adatok_cli.core.media import PixelFormat, Planes

PLANE_WEIGHTS = {"yuv420": (6, 1, 1), "rgb": (1, 1, 1)}
_LEAST_ERROR = 0.01 / 255**2  # of the peak squared; identical planes score 68.1 dB, not infinity
_SLACK_SECONDS = 0.001  # Matroska rounds times to this


class Psnr:
    """Each plane's PSNR comes from its squared error over all frames; Y, U and V then count 6:1:1."""

    def __init__(self, bit_depth: int = 8, pixel_format: PixelFormat = "yuv420") -> None:
        self._peak = (1 << bit_depth) - 1
        self._weights = PLANE_WEIGHTS[pixel_format]
        self._errors = array("d")  # each frame's mean squared error, plane by plane

    def add(self, source: Planes, decoded: Planes) -> None:
        for ours, theirs in zip(source, decoded, strict=True):
            difference = np.subtract(ours, theirs, dtype=np.float32)
            self._errors.append(np.square(difference, out=difference).mean())

    @property
    def frames(self) -> int:
        return len(self._errors) // 3

    @property
    def by_frame(self) -> np.ndarray:
        """[frames, 3] squared errors."""
        return np.array(self._errors).reshape(-1, 3)

    @property
    def db(self) -> float:
        return float(self.db_of(self.by_frame.mean(0)))

    def db_of(self, errors: np.ndarray) -> np.ndarray:
        """[..., 3] squared errors to [...] dB."""
        return np.average(-10 * np.log10(np.maximum(errors / self._peak**2, _LEAST_ERROR)), -1, self._weights)


def means_by_second(values: np.ndarray, starts_seconds: np.ndarray, end_seconds: float) -> np.ndarray:
    """The mean of [frames, ...] over the second that begins at each frame, for as long as a whole second is left."""
    count = max(int(np.searchsorted(starts_seconds, end_seconds - 1 + _SLACK_SECONDS, "right")), 1)
    firsts, ends = np.arange(count), np.searchsorted(starts_seconds, starts_seconds[:count] + 1 - _SLACK_SECONDS)
    sums = np.concatenate([np.zeros_like(values[:1]), values.cumsum(0)])
    return ((sums[ends] - sums[firsts]).T / (ends - firsts)).T
