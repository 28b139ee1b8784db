"""The targets that tau can be found for, as `encode` and `calibrate` take them and speak of them."""

from typing import TYPE_CHECKING

from adatok_cli.container.header import Goal
from adatok_cli.errors import UsageError
from adatok_cli.text import format_bitrate

if TYPE_CHECKING:
    from adatok_cli.calibration import Point


def choose_goal(keep_rate: float | None, psnr_db: float | None, bits_per_second: float | None) -> Goal | None:
    if sum(value is not None for value in (keep_rate, psnr_db, bits_per_second)) > 1:
        raise UsageError("give only one of --keep-rate, --psnr and --bitrate")
    if psnr_db is not None:
        return Goal("psnr", psnr_db)
    if keep_rate is not None:
        return Goal("keep_rate", keep_rate)
    return None if bits_per_second is None else Goal("bitrate", bits_per_second)


def describe_miss(goal: Goal, nearest: "Point") -> str:
    words, reached = {
        "keep_rate": ("{:.1%} kept".format, nearest.keep_rate),
        "psnr": ("{:.1f} dB".format, nearest.psnr_db or 0),
        "bitrate": (format_bitrate, nearest.bits_per_second),
    }[goal.kind]
    return f"{words(goal.value)} is out of reach; the nearest is {words(reached)}, with --tau {nearest.tau:.4g}"
