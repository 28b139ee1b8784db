"""Most of a reader's notices name a property that is not kept. These two kinds say less than that, and more."""


class Advice(str):
    """Nothing is lost."""


class LostTrack(str):
    """Pictures, sound or subtitles that a player can show are not read at all."""


def note_once(notices: list[str], notice: str) -> None:
    if notice not in notices:
        notices.append(notice)
