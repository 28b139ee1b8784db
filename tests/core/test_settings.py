import dataclasses
from typing import Annotated

import pytest
import typer

from adatok_cli import Codec
from adatok_cli.cli.app import build_commands
from adatok_cli.cli.options import Without, with_settings
from adatok_cli.codec.encoder import is_current
from adatok_cli.core.declaring import Spelling, as_given, setting, spellings_of, stored_fields, taken_from
from adatok_cli.core.errors import UsageError
from adatok_cli.core.settings import DecodeSettings, EncodeSettings, Goal, Options


@dataclasses.dataclass(frozen=True, kw_only=True)
class Grown(EncodeSettings):
    grain: int = setting(0, Spelling("--grain", "A setting that nothing else knows of."))


def settings_from(*words):
    seen = []

    def command(*, settings: Annotated[Grown, Without("device")]):
        seen.append(settings)

    app = typer.Typer()
    app.command()(with_settings(command))
    app(list(words), standalone_mode=False)
    return seen[0]


def test_a_declaration_is_all_that_an_option_needs():
    assert settings_from() == Grown()
    assert settings_from("--grain", "3", "--no-audio", "--psnr", "38") == Grown(
        grain=3, audio=False, goal=Goal("psnr", 38)
    )
    with pytest.raises(UsageError, match="only one of --keep-rate, --vmaf, --psnr"):
        settings_from("--psnr", "38", "--bitrate", "1M")


def test_reported_options_give_the_same_settings_again():
    words = "--restart never --keep-rate 40% --start 1:30 --duration 2 --size 64x48 --fps 30000/1001 --no-audio"
    settings = settings_from(*words.split())
    given = as_given(taken_from(settings, Options))
    assert list(given) == [word[2:] for word in words.split() if word.startswith("--")]
    assert (
        settings_from(*(f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()))
        == settings
    )


@pytest.mark.parametrize(("command", "kind"), [("encode", EncodeSettings), ("decode", DecodeSettings)])
def test_a_command_takes_all_its_settings(command, kind):
    options = {name for parameter in build_commands().commands[command].params for name in parameter.opts}
    assert {spelling.name for field in dataclasses.fields(kind) for spelling in spellings_of(field)} <= options


def test_codec_has_no_setting_that_goes_nowhere():
    taken = {field.name for kind in (EncodeSettings, DecodeSettings) for field in dataclasses.fields(kind)}
    assert {field.name for field in dataclasses.fields(Codec)} <= taken


def test_each_stored_option_has_a_flag_of_its_own():
    assert [field.metadata["flag"] for field in stored_fields(Options)] == list(range(len(stored_fields(Options))))


def test_a_preset_is_recorded_and_a_resume_tells_presets_apart(tmp_path):
    source, target = tmp_path / "a.y4m", tmp_path / "a.adatok"
    source.write_bytes(b"YUV4MPEG2 W16 H16 F25:1\nFRAME\n" + bytes(384))
    options = Codec(preset="fast", exact=True).encode_file(source, target).summary.header.options
    assert as_given(options) == {"preset": "fast"}
    assert is_current(source, target, EncodeSettings(preset="fast", exact=True))
    assert not is_current(source, target, EncodeSettings(exact=True))
    with pytest.raises(UsageError, match="no preset named"):
        Codec(preset="placebo")
