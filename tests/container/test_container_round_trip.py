import io
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate
from shutil import which

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import SPEC, Pipe, file_parts, opaque_spans, plain_header, video_info

from adatok_cli.container import numbers
from adatok_cli.container.header import Header
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.segment import TimedSpan
from adatok_cli.container.summary import summarize
from adatok_cli.core.coding import CodedSpan, Coding
from adatok_cli.core.media import Chapter, Colour, Packet, Track
from adatok_cli.core.settings import Goal, Options
from adatok_cli.lite.backbone import Lite

TRACKS = (Track("audio", "aac", Fraction(1, 48000), 48000, "stereo", b"setup"), Track("subtitle", "ass", Fraction(1)))
ticks = st.integers(-(2**40), 2**40)
packets = st.builds(
    Packet,
    st.integers(0, 1),
    ticks,
    ticks,
    st.integers(0, 2**30),
    st.binary(max_size=20),
    st.sampled_from([(), (("skip_samples", b"\1\2"),)]),
)


@st.composite
def files(draw):
    spec = replace(SPEC, frame_stride=draw(st.sampled_from([1, 4])))
    info = replace(video_info(tracks=TRACKS), time_base=Fraction(1, 1000), frame_rate=Fraction(30000, 1001))
    spans, frame, step, pts = [], 0, 0, draw(ticks)
    for run in draw(st.lists(st.lists(st.integers(1, 32), min_size=1, max_size=3), min_size=1, max_size=3)):
        ends = [spec.frames_for(steps) for steps in accumulate(run)]
        ends[-1] -= draw(st.integers(0, spec.frame_stride - 1)) if sum(run) > 1 else 0
        for place, (steps, frames) in enumerate(zip(run, np.diff([0, *ends]).tolist(), strict=True)):
            random = np.random.default_rng(draw(st.integers(0, 99)))
            times = tuple((pts + random.choice([1, 33, 34, 10**6], frames).cumsum()).tolist())
            counts, durations = random.integers(0, 25, steps).tolist(), random.choice([0, 33], frames).tolist()
            coded = CodedSpan(place == 0, tuple(counts), *(draw(st.binary(max_size=9)) for _ in range(3)))
            spans.append(TimedSpan(coded, frame, step, times, tuple(durations)))
            frame, step, pts = frame + frames, step + steps, times[-1]
        spans += [None] * draw(st.integers(0, 1))
    return plain_header(info, spec), spans, [tuple(draw(st.lists(packets, max_size=3))) for _ in spans]


@given(files(), st.sampled_from([bytes, Pipe]))
def test_all_that_is_written_is_read_back(file, kind):
    header, spans, sound = file
    with ContainerReader(kind(b"".join(file_parts(header, spans, sound)))) as reader:
        segments = list(reader.segments())
    assert reader.header == header
    assert [segment.span for segment in segments] == spans
    assert [segment.packets for segment in segments] == sound


@given(st.lists(st.integers(0, 2**26), min_size=1, max_size=32), st.lists(st.integers(-(2**62), 2**62 - 1)))
def test_lists_of_numbers_round_trip(counts, values):
    cursor = numbers.Cursor(numbers.rice(counts) + numbers.column(values) + numbers.repeats(values))
    assert cursor.rice(len(counts)) == tuple(counts)
    assert cursor.column().tolist() == values
    assert cursor.repeats(len(values)) == values
    assert cursor.rest() == b""


def test_every_header_field_round_trips():
    info = video_info(
        bit_depth=10,
        tracks=TRACKS,
        tags={"title": "Füße \udcff", "": ""},
        chapters=(Chapter(Fraction(0), Fraction(7, 3), {"title": "One"}),),
        colour=Colour(9, 9, 16, False, tuple(range(10)), (1000, 400)),
        pixel_aspect=Fraction(4, 3),
        field_order="bottom-first",
    )
    options = Options(
        restart_seconds=float("inf"),
        audio=False,
        start_seconds=0.0,
        duration_seconds=2.5,
        size=(64, 48),
        fps=Fraction(24),
        salvage=True,
        goal=Goal("psnr", 38),
    )
    header = replace(plain_header(info), priors_hash="ab", source_bytes=9, source_hash=b"\0\1", options=options)
    assert ContainerReader(b"".join(file_parts(header, opaque_spans(1)))).header == header


@pytest.mark.parametrize("time_base", [Fraction(1001, 30000), Fraction(1, 1000)])
def test_a_plain_file_has_little_overhead(time_base):
    info = replace(video_info(176, 144), time_base=time_base, frame_rate=Fraction(30000, 1001))
    header = Header(info, Lite.spec, Coding(0.03, "motion", "blocks"), "0123456789abcdef", 5_000_000, b"12345678")
    pts = [int(frame / info.frame_rate / time_base + Fraction(1, 2)) for frame in range(145)]
    spans = [
        replace(span, pts=tuple(pts[span.first_frame :][:16]), durations=tuple(np.diff(pts)[span.first_frame :][:16]))
        for span in opaque_spans(9, steps=16, restart_every=9)
    ]
    opening, *segments, index = file_parts(header, spans)
    assert len(opening) <= 200
    assert max(map(len, segments)) - (6 + 9 + 40) <= 35
    assert len(index) <= 40


@pytest.mark.parametrize("count", [5, 200])
def test_the_summary_is_the_same_from_the_index_a_scan_and_a_pipe(count):
    spans = list(opaque_spans(count))
    data = b"".join(file_parts(plain_header(), spans))
    kept = [kept for span in spans for kept in span.coded.kept_counts]
    for summary in summarize(data), summarize(data, verify=True), summarize(Pipe(data)):
        assert (summary.frames, summary.bytes, summary.restarts) == (4 * count, len(data), -(-count // 3))
        assert summary.keep_rate == sum(kept) / (24 * len(kept))
        assert summary.kept_counts.tolist() == kept
        assert summary.duration_seconds == 4 * count / 25
        assert summary.span_seconds == pytest.approx(np.arange(count) * 4 / 25)
        assert summary.bytes_by_part["tokens"] == 40 * count
        assert sum(summary.bytes_by_part.values()) == len(data)


def test_a_long_file_is_summarised_without_reading_its_segments():
    parts = file_parts(plain_header(), opaque_spans(200))
    parts[100] = bytes(len(parts[100]))
    assert summarize(b"".join(parts)).frames == 800


def test_a_file_is_read_from_where_its_stream_stands():
    stream = io.BytesIO(b"before" + b"".join(file_parts(plain_header(), opaque_spans(7))))
    stream.seek(6)
    reader = ContainerReader(stream)
    assert [segment.number for segment in reader.segments(reader.index.entry_at_frame(14))] == [3, 4, 5, 6]


@pytest.mark.skipif(not which("zstd"), reason="needs the zstd command")
def test_zstd_accepts_the_file():
    data = b"".join(file_parts(plain_header(), opaque_spans(200)))
    assert subprocess.run(["zstd", "-tq"], input=data).returncode == 0


def test_the_container_imports_nothing_heavy():
    script = "import sys, adatok_cli.container.writer; print({'torch', 'numba', 'av'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
