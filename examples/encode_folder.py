"""Encode every video under a folder for training: one size, one frame rate, no sound.

    python examples/encode_folder.py clips tokens --backbone sd-vae

The backbone loads once, a bad clip does not stop the rest, and a second run does only what is missing.
"""

import argparse
import sys
from pathlib import Path

from adatok_cli import AdatokError, Codec

SUFFIXES = {".mp4", ".mkv", ".mov", ".avi", ".webm"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", type=Path)
    parser.add_argument("tokens", type=Path)
    parser.add_argument("--backbone", default="lite")
    parser.add_argument("--side", type=int, default=256, help="of the square frames, in pixels")
    arguments = parser.parse_args()
    sources = sorted(path for path in arguments.clips.rglob("*") if path.suffix.lower() in SUFFIXES)
    if not sources:
        parser.error(f"there is no video under {arguments.clips}")

    codec = Codec(backbone=arguments.backbone, reference="last-kept")
    size, failures = (arguments.side, arguments.side), 0
    for source in sources:
        target = arguments.tokens / f"{source.relative_to(arguments.clips)}.adatok"
        try:
            result = codec.encode_file(source, target, size=size, fps=24, audio=False, skip_existing=True)
        except AdatokError as error:
            failures += 1
            print(error, file=sys.stderr)
        else:
            print(f"{str(target)!r}: {result.summary.keep_rate:.0%} of tokens kept, {result.summary.bytes} bytes")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
