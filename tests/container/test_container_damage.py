import tracemalloc
from compression import zstd
from dataclasses import replace

import pytest
from synthetic import SPEC, Pipe, file_parts, opaque_spans, plain_header, video_info

from adatok_cli.container import records
from adatok_cli.container.framing import OPENING, compress
from adatok_cli.container.header import MAX_HEADER_BYTES
from adatok_cli.container.numbers import unsigned
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.summary import summarize
from adatok_cli.core.errors import DamagedFileError, FormatError

SPANS = list(opaque_spans(9))  # restarts at 0, 3 and 6
PARTS = file_parts(plain_header(), SPANS)
HEAD, *SEGMENTS, INDEX = PARTS
FILE = b"".join(PARTS)
HEADER_CONTENT = records.pack(plain_header())


def rearranged(order):
    return b"".join([HEAD, *(SEGMENTS[number] for number in order), INDEX])


def salvaged(source):
    with ContainerReader(source, salvage=True) as reader:
        found = [SPANS.index(segment.span) for segment in reader.segments() if segment.span]
    assert reader.damage
    return found


@pytest.mark.parametrize("kind", [bytes, Pipe])
def test_every_truncation_and_a_flip_in_every_byte_is_refused(kind):
    for at in range(len(FILE)):
        for data in FILE[:at], FILE[:at] + bytes([FILE[at] ^ 1 << at % 8]) + FILE[at + 1 :]:
            with pytest.raises(FormatError):
                summarize(kind(data), verify=True)


@pytest.mark.parametrize("kind", [bytes, Pipe])
@pytest.mark.parametrize(
    ("order", "cause", "recovered"),
    [
        ([0, 1, 2, 3, 5, 6, 7, 8], "segment 4 is missing", [0, 1, 2, 3, 6, 7, 8]),
        ([1, 2, 3, 4, 5, 6, 7, 8], "segment 0 is missing", [3, 4, 5, 6, 7, 8]),
        ([0, 1, 2, 6, 7, 8], "segment 3 is missing", [0, 1, 2, 6, 7, 8]),
        ([0, 1, 2, 3, 4, 5, 6, 7], "missing before the index", [0, 1, 2, 3, 4, 5, 6, 7]),
        ([0, 1, 1, 2, 3, 4, 5, 6, 7, 8], "segment 1 is repeated", list(range(9))),
        ([0, 2, 1, 3, 4, 5, 6, 7, 8], "segment 1 is missing or out of order", [0, 3, 4, 5, 6, 7, 8]),
    ],
)
def test_a_dropped_repeated_or_moved_segment(kind, order, cause, recovered):
    with pytest.raises(DamagedFileError, match=cause):
        summarize(kind(rearranged(order)), verify=True)
    assert salvaged(kind(rearranged(order))) == recovered


@pytest.mark.parametrize(
    ("header", "cause"),
    [(replace(plain_header(), source_bytes=1), "another file"), (plain_header(), "not those that the index describes")],
)
def test_a_segment_of_another_file_is_refused(header, cause):
    other = file_parts(header, [replace(span, coded=replace(span.coded, tokens=bytes(range(40)))) for span in SPANS])
    with pytest.raises(DamagedFileError, match=cause):
        summarize(b"".join([*PARTS[:4], other[4], *PARTS[5:]]), verify=True)


def test_a_truncated_file_is_refused_on_opening_and_says_how_far_it_is_good():
    with pytest.raises(DamagedFileError, match=r"after 20 frames \(0.80 s\): the file ends early; .*--salvage"):
        ContainerReader(b"".join(PARTS[:7])[:-1])


@pytest.mark.parametrize("extra", [b"\0", FILE])
def test_bytes_after_the_end_are_refused(extra):
    with pytest.raises(DamagedFileError, match="after the index"):
        summarize(FILE + extra)


@pytest.mark.parametrize("kind", [bytes, Pipe])
def test_salvage_resumes_at_the_next_restart_wherever_the_damage_is(kind):
    start = len(b"".join(PARTS[:5]))
    for at in range(start, start + len(PARTS[5])):
        assert salvaged(kind(FILE[:at] + bytes([FILE[at] ^ 0xFF]) + FILE[at + 1 :])) == [0, 1, 2, 3, 6, 7, 8]
    assert salvaged(kind(FILE[:start] + bytes(200_000) + FILE[start:])) == list(range(9))
    assert salvaged(kind(FILE[: start + 9])) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "is empty"),
        (b"RIFF" * 10, "not an .adatok file"),
        (OPENING[:-1] + b"\3" + FILE[len(OPENING) :], "format version 3.*upgrade"),
        (OPENING[:-1] + b"\0" + FILE[len(OPENING) :], "format version 0"),
        (OPENING + compress(unsigned(HEADER_CONTENT[0] | 1 << 20) + HEADER_CONTENT[1:]), "flag 20 of the Header"),
        (OPENING + compress(HEADER_CONTENT.replace(b"latents", b"wave\x1b[m")), r"'wave\\x1b\[m' in place of float16"),
    ],
)
def test_what_is_not_understood_is_named(data, named):
    with pytest.raises(FormatError, match=named):
        ContainerReader(data, salvage=True)


def test_an_unknown_segment_flag_is_named():
    content = zstd.decompress(SEGMENTS[0])
    with pytest.raises(FormatError, match="flag 6 of a segment"):
        summarize(HEAD + compress(content[:3] + bytes([content[3] | 64]) + content[4:]) + INDEX)


def test_a_missing_file_is_named_as_such(tmp_path):
    with pytest.raises(FormatError, match="No such file"):
        ContainerReader(tmp_path / "absent.adatok")


def test_8k_frames_and_a_days_worth_of_frames_are_within_the_limits():
    header = plain_header(video_info(8192, 4320, 12, rate=60), replace(SPEC, channels=384, pixel_stride=16))
    day = 24 * 3600 * 60
    late = replace(SPANS[3], first_frame=day, first_step=day, pts=tuple(range(day, day + 4)))
    reader = ContainerReader(b"".join(file_parts(header, [SPANS[0], late])))
    assert reader.index.frames == day + 4
    assert header.max_segment_bytes > 16 * 8192 * 4320 * 3  # a span of float16 tokens


@pytest.mark.parametrize(("width", "height"), [(16385, 16), (9000, 9000), (0, 16), (-16, -16)])
def test_frames_past_the_limit_are_refused_when_reading_and_writing(width, height):
    header = plain_header()
    object.__setattr__(header, "info", video_info(width, height))
    with pytest.raises(FormatError, match="outside the limit"):
        ContainerReader(OPENING + compress(records.pack(header)))
    with pytest.raises(FormatError, match="outside the limit"):
        plain_header(video_info(width, height))


def test_parts_that_would_decompress_past_their_limits_are_refused_in_little_memory():
    many_tags = records.pack(plain_header(video_info(tags={str(number): "" for number in range(70_000)})))
    flags = zstd.CompressionParameter
    bombs = [
        OPENING + compress(bytes(MAX_HEADER_BYTES + 1)),
        OPENING + compress(many_tags),
        HEAD + compress(bytes(plain_header().max_segment_bytes + 1)) + INDEX,
        HEAD + zstd.compress(bytes(1 << 26), options={flags.checksum_flag: True, flags.content_size_flag: False}),
        HEAD + INDEX[:4] + b"\xff\xff\xff\x7f",
    ]
    tracemalloc.start()
    for bomb in bombs:
        with pytest.raises(DamagedFileError, match="limit"):
            summarize(bomb)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4 << 20


def test_a_part_that_holds_more_than_it_claims_is_refused_in_little_memory():
    honest = compress(bytes(1 << 26))
    liar = honest[:6] + (1 << 16).to_bytes(4, "little") + honest[10:]
    assert zstd.get_frame_info(liar).decompressed_size == 1 << 16
    tracemalloc.start()
    with pytest.raises(DamagedFileError, match="a part"):
        ContainerReader(OPENING + liar)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4 << 20
