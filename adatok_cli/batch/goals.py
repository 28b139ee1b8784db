"""The targets that tau can be found for, as `encode` and `calibrate` take them."""

from adatok_cli.container.header import Goal
from adatok_cli.core.errors import UsageError


def choose_goal(keep_rate: float | None, psnr_db: float | None, bits_per_second: float | None) -> Goal | None:
    if sum(value is not None for value in (keep_rate, psnr_db, bits_per_second)) > 1:
        raise UsageError("give only one of --keep-rate, --psnr and --bitrate")
    if psnr_db is not None:
        return Goal("psnr", psnr_db)
    if keep_rate is not None:
        return Goal("keep_rate", keep_rate)
    return None if bits_per_second is None else Goal("bitrate", bits_per_second)
