"""Peak signal-to-noise ratio over a stream of frames. SSIM and VMAF, which FFmpeg computes, are in video/scores.py."""

import numpy as np

from adatok_cli.core.media import PixelFormat, Planes

PLANE_WEIGHTS = {"yuv420": (6, 1, 1), "rgb": (1, 1, 1)}
_LEAST_ERROR = 0.01 / 255**2  # of the peak squared; identical planes score 68.1 dB, not infinity


class Psnr:
    """Each plane's PSNR comes from its squared error over all frames; Y, U and V then count 6:1:1."""

    def __init__(self, bit_depth: int = 8, pixel_format: PixelFormat = "yuv420") -> None:
        self._peak = (1 << bit_depth) - 1
        self._weights = PLANE_WEIGHTS[pixel_format]
        self._errors = np.zeros(3)
        self.frames = 0

    def add(self, source: Planes, decoded: Planes) -> None:
        for index, (ours, theirs) in enumerate(zip(source, decoded, strict=True)):
            difference = np.subtract(ours, theirs, dtype=np.float32)
            self._errors[index] += np.square(difference, out=difference).mean()
        self.frames += 1

    @property
    def db(self) -> float:
        errors = np.maximum(self._errors / (self.frames * self._peak**2), _LEAST_ERROR)
        return float(np.average(-10 * np.log10(errors), weights=self._weights))
