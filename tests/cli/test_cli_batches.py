import os
from pathlib import Path

import pytest


def statuses(result):
    return {record["input"]: record["status"] for record in result.records}


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_batch_is_mirrored_and_goes_on_past_a_bad_file(adatok, make_clips, jobs):
    make_clips("in/a/1.mp4", "in/b/1.mp4")
    Path("in/a/0.mp4").write_text("not a video")
    done = adatok("encode", "in", "--recursive", "--output-dir", "out", "--jobs", jobs, "--json", code=1)
    assert statuses(done) == {"in/a/0.mp4": "error", "in/a/1.mp4": "ok", "in/b/1.mp4": "ok"}
    assert done.err.endswith("2 encoded, 0 skipped, 1 failed\n")
    adatok("encode", "in/a/1.mp4", "-o", "alone.adatok")
    made = {str(path): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    assert made == dict.fromkeys(["out/in/a/1.mp4.adatok", "out/in/b/1.mp4.adatok"], Path("alone.adatok").read_bytes())


def test_a_clash_is_reported_before_any_work(adatok, encoded):
    for name in ("0.adatok", "a.mkv.adatok"):
        os.link(encoded, name)
    assert "would both be written" in adatok("decode", "0.adatok", encoded, "a.mkv.adatok", code=2).err
    assert not list(Path().glob("*.decoded.mp4"))


def test_a_folder_of_videos_asks_for_recursive(adatok, make_clips):
    make_clips("in/a.mp4")
    assert "--recursive" in adatok("encode", "in", code=2).err


def test_encode_resumes_only_over_the_same_source_and_settings(adatok, make_clips):
    names = make_clips("same.mp4", "tau.mp4", "cut.mp4", "edited.mp4", "new.mp4")
    adatok("encode", "same.mp4", "cut.mp4", "edited.mp4")
    adatok("encode", "tau.mp4", "--tau", 0.2)
    os.truncate("cut.mp4.adatok", os.path.getsize("cut.mp4.adatok") - 1)
    Path("edited.mp4").write_bytes(Path("edited.mp4").read_bytes().replace(b"Lavf", b"Lavg"))
    first = adatok("encode", *names, "--skip-existing", "--json", code=1)
    assert list(statuses(first).values()) == ["skipped", "error", "error", "error", "ok"]
    assert (first.records[0]["output"], first.records[0]["frames"]) == ("same.mp4.adatok", 20)
    second = adatok("encode", *names, "--skip-existing", "--force", "--json")
    assert list(statuses(second).values()) == ["skipped", "ok", "ok", "ok", "skipped"]


def test_decode_resumes_only_over_the_same_source_and_settings(adatok, encoded):
    def resume(*options, code=0):
        return adatok("decode", encoded, "--fast", "--skip-existing", "--json", *options, code=code).record["status"]

    adatok("decode", encoded, "--fast")
    assert resume("--threads", 1) == "skipped"
    assert resume("--crf", 30, code=1) == "error"
    os.truncate("a.decoded.mp4", os.path.getsize("a.decoded.mp4") // 2)
    assert resume("--force") == "ok"
    adatok("encode", "a.mp4", "--force", "--tau", 0.2)
    assert resume("--force") == "ok"
    assert resume() == "skipped"


def test_shards_of_a_list_cover_it_once(adatok, make_clips):
    names = make_clips("a.mp4", "b.mp4", "c.mp4")
    Path("list.txt").write_text("\r\n".join(names), encoding="utf-8-sig")
    shards = [adatok("encode", "--filelist", "list.txt", "--shard", f"{number}/4", "--json") for number in range(4)]
    assert [list(statuses(shard)) for shard in shards] == [["a.mp4"], ["b.mp4"], ["c.mp4"], []]


def test_quiet_prints_nothing_on_success(adatok, make_clips):
    done = adatok("encode", *make_clips("a.mp4", "b.mp4"), "--quiet")
    assert done.out == done.err == ""
    assert Path("b.mp4.adatok").exists()
