"""The titles of a table of scans or pairs. A misspelt one would silently leave out a mask or a label map."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from monai_ext.errors import InputError
from monai_ext.terminal import notify

PAIR_ALIASES = {"fixed_image": "fixed", "moving_image": "moving"}
_SYNONYMS = {
    "fixed": "fix target reference ref",
    "moving": "mov source",
    "label": "lbl seg segmentation labelmap",
    "mask": "roi",
    "landmark": "point keypoint fiducial lm",
    "patient": "subject",
    "volume": "vol",
    "initial": "init",
    "": "image img path file filename id transform",
}
_MEANINGS = {word: meaning for meaning, synonyms in _SYNONYMS.items() for word in synonyms.split()}
_LEAST_LIKENESS = 0.85


def is_pair_header(titles: list[str]) -> bool:
    return {"fixed", "moving"} <= {PAIR_ALIASES.get(title, title) for title in titles}


def known_columns(
    table: Path, rows: list[dict[str, str]], known: Sequence[str], aliases: Mapping[str, str]
) -> list[dict[str, str]]:
    """The rows with only their `known` columns. A near miss is refused, and the user is told of any other column."""
    titles = {title: aliases.get(title, title) for title in rows[0] if any(row[title] for row in rows)}
    used = {title: name for title, name in titles.items() if name in known}
    for name, count in Counter(used.values()).items():
        if count > 1:
            raise InputError(f"{table}: two columns give the {name}")
    unused = [title for title in titles if title not in used]
    for title in unused:
        if meant := _near_miss(title, [name for name in known if name not in used.values()]):
            raise InputError(f"{table}: there is no column {title}; did you mean {meant}? If not, rename it")
    if unused:
        notify(f"{table}: these columns are not used: {', '.join(unused)}")
    empty = {aliases.get(title, title): "" for title in rows[0] if aliases.get(title, title) in known}
    return [empty | {name: row[title] for title, name in used.items()} for row in rows]


def _near_miss(title: str, known: Sequence[str]) -> str | None:
    """Another order, spelling or synonym of a title's words."""
    spellings = {spelling: name for name in known for spelling in _spellings(name)}
    for spelling in _spellings(title):
        for similar in difflib.get_close_matches(spelling, spellings, 1, _LEAST_LIKENESS):
            return spellings[similar]
    return None


def _spellings(title: str) -> list[str]:
    # Titles arrive in lower case, so FixedMask has lost its break.
    spaced = re.sub("(fixed|moving|patient|subject)", r" \1 ", title)
    words = [word.removesuffix("s") for word in re.findall("[a-z]+", spaced)]
    meant = [_MEANINGS.get(word, word) for word in words]
    return list(filter(None, ("".join(order) for order in (words, words[::-1], meant, meant[::-1]))))
