"""Draws rate-distortion curves of adatok and conventional codecs, from bytes on disk and decoded frames.

    python benchmarks/rate_distortion.py CLIP... -o FOLDER [--codecs adatok-medium,x264] [--frames 129] [--vmaf]

Every codec gets the same YUV 4:2:0 frames and no sound. FOLDER receives points.json, curves.png, time.png and
ratios.md, which is also printed: each codec's bytes, and encoding time, over the first conventional one's at equal
quality, per clip.
"""

import argparse
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import groupby, islice
from pathlib import Path

import av
import numpy as np

from adatok_cli.backbones import load_backbone
from adatok_cli.codec.encoder import coding_for, encode_file
from adatok_cli.comparison import compare
from adatok_cli.core.errors import AdatokError
from adatok_cli.core.settings import DecodeSettings, EncodeSettings
from adatok_cli.core.text import printable
from adatok_cli.core.threads import thread_count
from adatok_cli.lite.search.presets import PRESETS
from adatok_cli.plots.figure import saved_figure
from adatok_cli.video.reader import VideoReader
from adatok_cli.video.scheduling import keeping_priority
from adatok_cli.video.writer import VideoWriter


@dataclass(frozen=True)
class Peer:
    encoder: str
    raw_format: str  # a bare stream, so that no container counts against it
    options: dict[str, str]
    crfs: tuple[int, ...]


# Each is tuned for PSNR, its best setting for that score.
PEERS = {
    "x264": Peer("libx264", "h264", {"preset": "medium", "tune": "psnr"}, (16, 22, 28, 34, 40)),
    "x265": Peer(
        "libx265",
        "hevc",
        {"preset": "medium", "tune": "psnr", "x265-params": "log-level=none:info=0"},
        (16, 23, 30, 37),
    ),
    **{
        f"svt-av1-{preset}": Peer(
            "libsvtav1", "obu", {"preset": preset, "svtav1-params": "tune=1:keyint=321"}, (20, 34, 48, 60)
        )
        for preset in "852"
    },
}
MODES = {f"adatok-{preset}": EncodeSettings(preset=preset) for preset in PRESETS}
TAU_FACTORS = (0.5, 1, 2, 4)
# Score: its label, and the least range that two curves must share to be compared.
SCORES = {"psnr_db": ("PSNR (dB)", 3), "vmaf": ("VMAF", 3)}

Point = dict[str, float]
Curves = dict[str, list[Point]]  # by codec
Rows = dict[str, list[float | None]]  # by clip, a ratio for each codec
MEAN = "geometric mean"


def copy_frames(clip: Path, target: Path, frames: int) -> None:
    with (
        VideoReader(clip, pixel_format="yuv420", audio=False) as reader,
        VideoWriter(target, reader.info, suffix=".y4m", pixel_format="yuv420") as writer,
    ):
        for frame in islice(reader.frames(), frames):
            writer.write(frame)


def encode_peer(source: Path, target: Path, peer: Peer, crf: int, threads: int) -> None:
    with av.open(str(source)) as frames, av.open(str(target), "w", peer.raw_format) as output:
        video = frames.streams.video[0]
        stream = output.add_stream(peer.encoder, video.average_rate, peer.options | {"crf": str(crf)})
        assert isinstance(stream, av.VideoStream)
        encoder, decoder = stream.codec_context, video.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = decoder.width, decoder.height, decoder.pix_fmt
        encoder.color_range = decoder.color_range
        encoder.thread_type, encoder.thread_count = av.codec.context.ThreadType.FRAME, threads  # slices cost bytes
        with keeping_priority():
            encoder.open()
        for picture in frames.decode(video):
            picture.pict_type = av.video.frame.PictureType.NONE  # raw frames arrive marked as key frames
            output.mux(stream.encode(picture))
        output.mux(stream.encode())


def encodings(source: Path, codec: str, threads: int) -> Iterator[tuple[Point, Path]]:
    """Each setting of the codec's one knob, with the file that it gives."""
    if peer := PEERS.get(codec):
        target = source.with_suffix(f".{peer.raw_format}")
        for crf in peer.crfs:
            start = time.perf_counter()
            encode_peer(source, target, peer, crf, threads)
            yield {"crf": crf, "seconds": time.perf_counter() - start}, target
        return
    settings, target = replace(MODES[codec], threads=threads), source.with_suffix(".adatok")
    default_tau = coding_for(settings, load_backbone(settings.backbone)).tau
    encode_file(source, target, replace(settings, duration_seconds=0.2), force=True)  # loads the kernels
    for tau in (default_tau * factor for factor in TAU_FACTORS):
        start = time.perf_counter()
        summary = encode_file(source, target, replace(settings, tau=tau), force=True).summary
        yield {"tau": tau, "keep_rate": summary.keep_rate, "seconds": time.perf_counter() - start}, target


def measure(clip: Path, args: argparse.Namespace) -> Curves:
    decoding = DecodeSettings(fast=args.fast, threads=args.threads)
    curves: Curves = {}
    with tempfile.TemporaryDirectory() as folder:
        copy_frames(clip, source := Path(folder, "source.y4m"), args.frames)
        for codec in args.codecs:
            print(printable(f"{clip.name}: {codec}"), file=sys.stderr)
            try:
                curves[codec] = [
                    knob | asdict(compare(source, file, decoding, vmaf=args.vmaf))
                    for knob, file in encodings(source, codec, thread_count(args.threads))
                ]
            except av.FFmpegError as error:  # as x264 and x265 do on odd sizes
                print(f"  refused by the encoder: {error.strerror}", file=sys.stderr)
    return curves


def cost_ratio(ours: list[Point], theirs: list[Point], score: str, cost: str = "bytes") -> float | None:
    """Averaged in log space over the qualities that both curves reach."""
    curves = [sorted((p[score], math.log(p[cost])) for p in points if p[score]) for points in (ours, theirs)]
    if not all(curves):
        return None
    low, high = max(curve[0][0] for curve in curves), min(curve[-1][0] for curve in curves)
    if high - low < SCORES[score][1]:
        return None
    first, second = (np.interp(np.linspace(low, high, 50), *np.transpose(curve)) for curve in curves)
    return math.exp(np.mean(first - second))


def ratio_rows(results: dict[str, Curves], codecs: list[str], anchor: str, score: str, cost: str) -> Rows:
    rows = {
        printable(clip): [cost_ratio(curves.get(codec, []), curves.get(anchor, []), score, cost) for codec in codecs]
        for clip, curves in results.items()
    }
    columns = zip(*rows.values(), strict=True)
    # A mean over some of the clips would hide the others, which are often the losses.
    return rows | {MEAN: [statistics.geometric_mean(column) if all(column) else None for column in columns]}


def ratio_table(rows: Rows, codecs: list[str], title: str) -> str:
    lines = [["clip", *codecs], ["---"] * (1 + len(codecs))]
    lines += [[name, *(f"{ratio:.2f}" if ratio else "n/a" for ratio in ratios)] for name, ratios in rows.items()]
    note = "n/a where the curves share too little range"
    return f"{title}; {note}.\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def draw_time(codecs: list[str], times: Rows, sizes: Rows, anchor: str, target: Path) -> None:
    """A codec's presets are joined by a line."""
    points = [point for point in zip(codecs, times[MEAN], sizes[MEAN], strict=True) if all(point)]
    with saved_figure(target, "Bytes against encoding time, at equal PSNR", (6.4, 4), force=True, inputs=()) as figure:
        axes = figure.add_subplot(xlabel=f"encoding time over {anchor}'s", ylabel=f"bytes over {anchor}'s")
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.15)
        for _, family in groupby(points, lambda point: point[0].rsplit("-", 1)[0]):
            axes.plot(*list(zip(*family, strict=True))[1:], marker="o")
        for name, *place in points:
            axes.annotate(name, place, xytext=(5, 5), textcoords="offset points")


def draw(results: dict[str, Curves], codecs: list[str], scores: list[str], target: Path) -> None:
    panels = [(clip, score) for clip in results for score in scores]
    columns = min(len(panels), 4)
    rows = -(-len(panels) // columns)
    with saved_figure(
        target, "Quality against size", (max(4 * columns, 6), 3.2 * rows + 0.8), force=True, inputs=()
    ) as figure:
        lines = {}
        for number, (clip, score) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number, xlabel="bits per pixel", ylabel=SCORES[score][0])
            axes.set_title(printable(clip), fontsize="medium")
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.tick_params(which="minor", labelbottom=False)
            for codec, points in results[clip].items():
                sizes, qualities = ([point[name] for point in points] for name in ("bits_per_pixel", score))
                (lines[codec],) = axes.plot(sizes, qualities, marker=".", color=f"C{codecs.index(codec)}")
        figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(codecs))


def parse_arguments() -> argparse.Namespace:
    known = [*MODES, *PEERS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FOLDER", help="its four files are replaced"
    )
    parser.add_argument("--codecs", type=lambda text: text.split(","), default=known, help=f"of {','.join(known)}")
    parser.add_argument("--frames", type=int, default=129, help="from the start of each clip (default: 129)")
    parser.add_argument("--vmaf", action="store_true", help="score VMAF too, which is slow")
    parser.add_argument("--fast", action="store_true", help="decode adatok files without LIT")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if not set(args.codecs) <= set(known) or args.frames < 1:
        parser.error(f"give at least one frame, and codecs from {','.join(known)}")
    return args


def main() -> None:
    args = parse_arguments()
    os.environ.setdefault("SVT_LOG", "0")
    args.output.mkdir(parents=True, exist_ok=True)
    results: dict[str, Curves] = {}
    for clip in args.clips:
        try:
            results[str(clip) if clip.name in results else clip.name] = measure(clip, args)
        except AdatokError as error:
            sys.exit(printable(f"{clip}: {error}"))
        (args.output / "points.json").write_text(json.dumps(results, indent=1))  # after each clip, as a run is long
    scores = list(SCORES) if args.vmaf else ["psnr_db"]
    draw(results, args.codecs, scores, args.output / "curves.png")
    anchor = next((codec for codec in args.codecs if codec in PEERS), args.codecs[0])
    times = ratio_rows(results, args.codecs, anchor, "psnr_db", "seconds")
    sizes = {score: ratio_rows(results, args.codecs, anchor, score, "bytes") for score in scores}
    draw_time(args.codecs, times, sizes["psnr_db"], anchor, args.output / "time.png")
    titled = {f"Bytes over {anchor}'s at equal {SCORES[score][0]}": rows for score, rows in sizes.items()}
    titled[f"Encoding time over {anchor}'s at equal PSNR"] = times
    tables = "\n".join(ratio_table(rows, args.codecs, title) for title, rows in titled.items())
    (args.output / "ratios.md").write_text(tables, encoding="utf-8")
    print(tables)


if __name__ == "__main__":
    main()
