import io
import math
import random
from dataclasses import replace
from fractions import Fraction

import pytest
from synthetic import Pipe, decoded, digests, encoded, file_parts, moving_frames, video_info

from adatok_cli import Codec, export_tokens, read_tokens
from adatok_cli.codec.decoder import decode_file
from adatok_cli.container.reader import ContainerReader
from adatok_cli.core.errors import DamagedFileError, FormatError, VideoError, WeightsError
from adatok_cli.core.media import Chapter, Frame, Packet, Track
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.tokens.loop import Loop

TRACKS = (Track("audio", "aac", Fraction(1, 100)), Track("subtitle", "subrip", Fraction(1, 100)))
INFO = video_info(tracks=TRACKS, chapters=(Chapter(Fraction(0), Fraction(1)), Chapter(Fraction(1), Fraction(4))))
FRAMES = list(moving_frames(INFO.shape, 100))
SOUND = [Packet(0, pts, pts, 10, b"%d" % pts) for pts in range(-10, 420, 10)]
CAPTION = Packet(1, 20, 20, 300, b"caption")


class Recorder(list):
    """Stands in for the video writer."""

    notices = ()

    def __call__(self, target, info, **_):
        self.info = info
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    write = list.append

    def frames(self):
        return [item for item in self if isinstance(item, Frame)]

    def packets(self, track):
        return [item for item in self if isinstance(item, Packet) and item.track == track]


@pytest.fixture
def written(monkeypatch):
    monkeypatch.setattr("adatok_cli.codec.decoder.VideoWriter", recorder := Recorder())
    return recorder


@pytest.fixture(scope="module")
def data():
    return encoded(INFO, [CAPTION, *SOUND, *FRAMES], restart_seconds=1)


def decode(source, **settings):
    return decode_file(source, io.BytesIO(), DecodeSettings(fast=True, **settings))


def parts_of(data, change=lambda span: span, **header_fields):
    """The file again with good checksums, whatever is changed."""
    reader = ContainerReader(data)
    spans, packets = zip(*((s.span and change(s.span), s.packets) for s in reader.segments()), strict=True)
    return file_parts(replace(reader.header, **header_fields), spans, packets)


def test_a_whole_decode_gives_every_packet_unchanged_and_interleaved(data, written):
    assert decode(data).frames == 100
    assert (written.packets(0), written.packets(1), written.info) == (SOUND, [CAPTION], INFO)
    places = [place for place, item in enumerate(written) if isinstance(item, Packet) and item.pts == 200]
    assert written[places[0] - 1].pts == 50


@pytest.mark.parametrize("kind", [bytes, Pipe])
@pytest.mark.parametrize("sound_first", [True, False])
def test_a_range_has_the_frames_and_sound_of_a_full_decode_on_a_clock_from_zero(written, kind, sound_first):
    sound = [CAPTION, *SOUND]
    data = encoded(INFO, sound + FRAMES if sound_first else FRAMES + sound, restart_seconds=1)
    decode(kind(data), start_seconds=2.12, duration_seconds=0.4)
    assert digests(written.frames()) == digests(decoded(data))[53:63]
    assert [frame.pts for frame in written.frames()] == list(range(10))
    assert [(packet.pts, packet.data) for packet in written.packets(0)] == [
        (pts - 212, b"%d" % pts) for pts in range(200, 260, 10)
    ]
    assert written.packets(1) == [Packet(1, 0, 0, 108, b"caption")]
    assert written.info.chapters == (Chapter(Fraction(0), Fraction(2, 5)),)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_seek_does_not_depend_on_the_runs_around_it(written, threads):
    data = encoded(replace(INFO, tracks=TRACKS[:1]), [*SOUND, *FRAMES], restart_seconds=1)
    positions = ContainerReader(data).index.entries[:, 0]
    broken = bytearray(data)
    for run in 0, 1, 3:
        broken[positions[run] + 30] ^= 1
    decode(bytes(broken), start_seconds=2.2, duration_seconds=0.2, threads=threads)
    assert digests(written.frames()) == digests(decoded(data))[55:60]


def test_a_range_inside_one_long_frame_shows_that_frame(written):
    slides = [replace(frame, pts=500 * frame.pts, duration=500) for frame in FRAMES[:3]]
    decode(encoded(video_info(), slides), start_seconds=25, duration_seconds=2)
    assert [(frame.pts, frame.duration) for frame in written] == [(0, 50)]


@pytest.mark.parametrize("kind", [bytes, Pipe])
def test_a_start_past_the_end_is_refused_and_leaves_nothing(data, kind, tmp_path):
    with pytest.raises(VideoError, match=r"ends at 4\.000 s"):
        decode_file(kind(data), tmp_path / "a.y4m", DecodeSettings(fast=True, start_seconds=4))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("threads", [1, 2])
def test_damage_fails_with_its_place_and_salvage_reports_the_loss(data, written, tmp_path, threads):
    broken = bytearray(data)
    broken[ContainerReader(data).index.entries[1, 0] + 30] ^= 1
    with pytest.raises(DamagedFileError, match=r"after 25 frames \(1.00 s\)"):
        decode_file(bytes(broken), tmp_path / "a.y4m", DecodeSettings(fast=True, threads=threads))
    assert not list(tmp_path.iterdir())
    written.clear()
    result = decode(bytes(broken), salvage=True, threads=threads)
    whole = digests(decoded(data))
    assert digests(written.frames()) == whole[:25] + whole[50:]
    assert [frame.pts for frame in written.frames()] == [*range(25), *range(50, 100)]
    assert result.lost == ((1.0, 2.0),)
    assert "lost 1.00 s to 2.00 s" in result.notices
    assert SOUND[20] in written.packets(0)  # from the lost second, but in a segment that is sound


def test_salvaging_a_truncated_file_gives_its_beginning(data, written):
    result = decode(data[: ContainerReader(data).index.entries[3, 0] + 9], salvage=True)
    assert (result.frames, result.lost) == (75, ((3.0, None),))
    with pytest.raises(DamagedFileError, match="no frame that can be salvaged"):
        decode(data[: ContainerReader(data).index.entries[0, 0] + 9], salvage=True)


def test_damage_behind_good_checksums_is_placed_and_salvaged_too(written):
    def spoil(span):
        return replace(span, coded=replace(span.coded, tokens=b"")) if span.first_frame == 25 else span

    broken = b"".join(parts_of(encoded(INFO, FRAMES, restart_seconds=1, exact=True), spoil))
    with pytest.raises(DamagedFileError, match="after 25 frames: a segment's tokens"):
        decode(broken)
    assert decode(broken, salvage=True).lost == ((1.0, 2.0),)


def test_other_priors_and_other_weights_are_named(data):
    with pytest.raises(WeightsError, match="priors 'feed'"):
        decode(b"".join(parts_of(data, priors_hash="feed")))
    spec = replace(ContainerReader(data).header.backbone, weights_hash="beef")
    with pytest.raises(WeightsError, match="weights 'beef'"):
        decode(b"".join(parts_of(data, backbone=spec)))


def test_seeded_flips_and_truncations_never_give_a_wrong_picture(data, written):
    whole, chance = digests(decoded(data)), random.Random(5)
    for _ in range(40):
        broken = bytearray(data[: chance.choice([len(data), chance.randrange(1, len(data))])])
        for _ in range(chance.randint(len(broken) == len(data), 3)):
            broken[chance.randrange(len(broken))] ^= 1 << chance.randrange(8)
        kind = chance.choice([bytes, Pipe])
        with pytest.raises(FormatError):
            decode(kind(broken))
        written.clear()
        try:
            assert decode(kind(broken), salvage=True).notices
        except FormatError:
            assert not written
        assert digests(written.frames()) == [whole[frame.pts] for frame in written.frames()]


@pytest.fixture(scope="module")
def one_run():
    info = video_info()
    data = encoded(info, moving_frames(info.shape, 100), tau=0.01, restart_seconds=math.inf)
    return data, {fast: digests(decoded(data, fast=fast, threads=1)) for fast in (True, False)}


@pytest.fixture
def rebuilt(monkeypatch):
    """The references of each step that is decoded."""
    steps, decode_step = {}, Loop.decode_step

    def noting(loop, slot, *arguments):
        assert slot.index not in steps
        steps[slot.index] = slot.references
        return decode_step(loop, slot, *arguments)

    monkeypatch.setattr(Loop, "decode_step", noting)
    return steps


def ancestry(references, wanted):
    return set(wanted).union(*(ancestry(references, set(references[index])) for index in wanted))


@pytest.mark.parametrize(("fast", "threads"), [(True, 1), (False, 1), (False, 3)])
@pytest.mark.parametrize(("first", "count"), [(0, 1), (32, 1), (61, 7), (75, 2), (99, 1)])
def test_a_seek_decodes_only_ancestors_and_shows_what_a_full_decode_does(one_run, rebuilt, first, count, fast, threads):
    data, whole = one_run
    window = decoded(data, first_frame=first, frames=count, fast=fast, threads=threads)
    assert digests(window) == whole[fast][first : first + count]
    assert rebuilt.keys() == ancestry(rebuilt, range(first, first + count))


def test_every_way_of_seeking_decodes_only_ancestors(one_run, rebuilt, tmp_path):
    data, settings = one_run[0], DecodeSettings(start_seconds=3, duration_seconds=0.08)
    for seek in (
        lambda: decode_file(data, tmp_path / "a.y4m", settings),
        lambda: export_tokens(data, tmp_path / "a.safetensors", dense=True, start=75, frames=2),
        lambda: Codec().decode(data, 75, 2),
        lambda: read_tokens(data, 75, 2),
    ):
        rebuilt.clear()
        seek()
        assert rebuilt.keys() == ancestry(rebuilt, (75, 76)) and len(rebuilt) < 25


def test_inpainting_a_window_gives_that_part_of_the_whole(one_run):
    whole, window = (Codec(threads=1).inpaint(read_tokens(one_run[0], *part)) for part in ((), (61, 7)))
    assert window.equal(whole[:, 61:68])
