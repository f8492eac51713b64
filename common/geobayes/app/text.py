"""Reading users' text files."""

import difflib
from collections.abc import Collection, Iterable
from pathlib import Path

from geobayes.errors import InputError


def read_text(path: str | Path, max_megabytes: float) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(int(max_megabytes * 1e6) + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(text) > max_megabytes * 1e6:
        raise InputError(f"{path}: is over the limit of {max_megabytes:g} MB. Thin it out.")
    return text


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known word that `word` is probably a misspelling of."""
    matches = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def find_name(name: str, known: Collection[str], kind: str) -> str:
    """The known name that this one is, but for letter case."""
    matches = [name] if name in known else [k for k in known if k.casefold() == name.casefold()]
    if len(matches) != 1:
        raise InputError(
            f"there is no {kind} named {name!r}. Use one of: {', '.join(known) or '(none)'}."
        )
    return matches[0]
