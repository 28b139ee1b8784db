import os
from pathlib import Path

import pytest

from adatok_cli.batch.inputs import VIDEO_SUFFIXES, find_inputs, read_filelist
from adatok_cli.batch.plan import decoded_name, encoded_name, plan_jobs, take_shard
from adatok_cli.core.errors import AdatokError, UsageError


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def outputs(inputs, output_dir=None, rename=encoded_name):
    return [job.output for job in plan_jobs(inputs, None, output_dir and Path(output_dir), rename)]


@pytest.mark.parametrize(
    ("name", "decoded"),
    [
        ("a.mp4.adatok", "a.decoded.mp4"),
        ("a.MOV.adatok", "a.decoded.mp4"),
        ("talk.v2.adatok", "talk.v2.decoded.mp4"),
        ("renamed", "renamed.decoded.mp4"),
    ],
)
def test_decoded_names(name, decoded):
    assert decoded_name(name) == decoded


def test_outputs_lie_beside_their_inputs():
    assert outputs(["a.mp4", "x/b.mov", "frames/"]) == ["a.mp4.adatok", "x/b.mov.adatok", "frames.adatok"]


@pytest.mark.parametrize(
    ("name", "mirrored"),
    [
        ("a/1.mp4", "out/a/1.mp4.adatok"),
        ("./a/../b/1.mp4", "out/b/1.mp4.adatok"),
        ("../../far/1.mp4", "out/far/1.mp4.adatok"),
        ("/data/clips/1.mp4", "out/data/clips/1.mp4.adatok"),
        ("{here}/a/1.mp4", "out/a/1.mp4.adatok"),
    ],
)
def test_paths_are_mirrored_and_never_leave_the_output_folder(name, mirrored):
    name = name.format(here=os.getcwd())
    assert outputs([name], "out") == [mirrored]
    assert outputs([name, "z/other.mp4"], "out")[0] == mirrored


def test_an_input_named_twice_is_done_once():
    assert outputs(["a.mp4", "./a.mp4", os.path.abspath("a.mp4")]) == ["a.mp4.adatok"]


def test_clashing_outputs_are_refused():
    with pytest.raises(UsageError, match=r"a\.mp4\.adatok and a\.mkv\.adatok would both be written to a\.decoded\.mp4"):
        outputs(["a.mp4.adatok", "a.mkv.adatok"], rename=decoded_name)


def test_an_output_may_not_be_any_input_of_the_batch():
    with pytest.raises(UsageError, match="is an input"):
        outputs(["a.mp4", "a.mp4.adatok"])


def test_shards_divide_the_jobs_evenly_whatever_their_order():
    jobs = plan_jobs([f"{number}.mp4" for number in range(10)], None, None, encoded_name)
    shards = [take_shard(jobs, 0, 3), take_shard(jobs[::-1], 1, 3), take_shard(jobs[4:] + jobs[:4], 2, 3)]
    assert [len(shard) for shard in shards] == [4, 3, 3]
    assert {job for shard in shards for job in shard} == set(jobs)


def test_folders_give_their_videos_and_name_what_is_left_out():
    touch("in/b.MP4", "in/deep/a.mkv", "in/._b.MP4", "in/.cache/c.mp4", "in/b.MP4.adatok", "in/tape.xyz")
    Path("in/deep/loop").symlink_to("..")
    inputs = find_inputs(["in"], None, recursive=True, suffixes=VIDEO_SUFFIXES)
    assert inputs.names == ["in/b.MP4", "in/deep/a.mkv"]
    assert inputs.notices == ["in: left out 1 file with other suffixes, such as in/tape.xyz"]


def test_a_folder_without_videos_fails_but_an_empty_list_does_not():
    touch("in/notes.txt", "retry.txt")
    with pytest.raises(AdatokError, match="in: holds no files"):
        find_inputs(["in"], None, recursive=True, suffixes=VIDEO_SUFFIXES)
    assert find_inputs([], Path("retry.txt"), recursive=False, suffixes=VIDEO_SUFFIXES).names == []


@pytest.mark.parametrize(
    "saved",
    [
        "clips/café.mp4\nb c.mp4\n",
        "clips/café.mp4\rb c.mp4",
        "\ufeffclips\\café.mp4\r\n\r\nb c.mp4\r\n",
        '"clips\\café.mp4"  \r\n\t"b c.mp4"\r\n  \r\n',
    ],
)
def test_lists_as_people_save_them(saved):
    Path("list.txt").write_bytes(saved.encode())
    assert read_filelist(Path("list.txt")) == ["clips/café.mp4", "b c.mp4"]


def test_a_listed_name_that_exists_is_taken_as_it_stands():
    names = [" padded.mp4 ", "back\\slash.mp4", '"quoted"', os.fsdecode(b"caf\xe9.mp4")]
    touch(*names)
    Path("list.txt").write_bytes(os.fsencode("\n".join(names)))
    assert read_filelist(Path("list.txt")) == names


def test_a_list_in_utf16_is_refused_with_the_remedy():
    Path("list.txt").write_text("a.mp4\n", encoding="utf-16")
    with pytest.raises(UsageError, match="save it as UTF-8"):
        read_filelist(Path("list.txt"))
