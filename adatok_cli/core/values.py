"""Parsers for option values. Each raises UsageError with an example of what it takes."""

import math
import re
from fractions import Fraction

from adatok_cli.core.errors import UsageError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"


def parse_number(text: str) -> float:
    if not re.fullmatch(rf"[-+]?{_NUMBER}(?:[eE][-+]?\d+)?", text.strip()):
        raise UsageError(f"{text!r} is not a number; give one such as 38 or 92.5")
    return float(text)


def parse_time(text: str) -> float:
    """Seconds, from 90, 1:30 or 0:01:30.5."""
    if not re.fullmatch(rf"(?:\d+:){{0,2}}{_NUMBER}", text):
        raise UsageError(f"{text!r} is not a time; give seconds (90) or a clock time (1:02:30.5)")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))


def parse_duration(text: str) -> float:
    if not (seconds := parse_time(text)):
        raise UsageError("give a time above 0")
    return seconds


def parse_restart(text: str) -> float:
    return math.inf if text == "never" else parse_duration(text)


def parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[xX×]([1-9]\d*)", text)):
        raise UsageError(f"{text!r} is not a size; give WIDTHxHEIGHT, such as 256x256")
    return int(match[1]), int(match[2])


def parse_fps(text: str) -> Fraction:
    if not (re.fullmatch(rf"{_NUMBER}|\d+/[1-9]\d*", text) and Fraction(text)):
        raise UsageError(f"{text!r} is not a frame rate; give a number above 0, such as 24 or 30000/1001")
    return Fraction(text)


def parse_bitrate(text: str) -> float:
    """Bits a second, from 800000, 800k or 1.5M."""
    match = re.fullmatch(rf"({_NUMBER}) ?([km]?)(?:bps|bit/s)?", text.lower())
    if not (match and float(match[1])):
        raise UsageError(f"{text!r} is not a bit rate; give bits a second, such as 800k or 1.5M")
    return float(match[1]) * {"": 1, "k": 1e3, "m": 1e6}[match[2]]


def parse_keep_rate(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER})(%?)", text)
    rate = float(match[1]) / (100 if match[2] else 1) if match else 0
    if not 0 < rate <= 1:
        raise UsageError(f"{text!r} is not a keep rate; give a share above 0 and up to 1, such as 0.4 or 40%")
    return rate


def parse_percent(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}) ?%?", text.strip())
    if not (match and 0 < float(match[1]) < math.inf):
        raise UsageError(f"{text!r} is not a percentage; give a number above 0, such as 80")
    return float(match[1])


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not (match and int(match[1]) < int(match[2])):
        raise UsageError(f"{text!r} is not a shard; give I/N with I from 0 to N-1, such as 0/64")
    return int(match[1]), int(match[2])
