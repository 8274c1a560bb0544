"""What a folder's name says of the parts in it. A name with a word that we don't know says little: it may be `not`."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from pipeline.data.folder.names import SPLIT_ALIASES

GOOD, DEFECT = "good", "defect"
OPPOSITE = {GOOD: DEFECT, DEFECT: GOOD}
NOT, FREE = "no[nt]?|un|n|without|zero|false", "free|less|none"  # which negate from before a word, and from after it
VERDICT = re.compile(
    rf"\b(?P<before>({NOT}) ?)?"
    r"((?P<good>good|ok|okay|normal|pass|passed)"
    r"|bad|n ?g|ko|fail|failed|broken|(defect|fault|anomal|abnormal|reject|damage|scratch|crack)[a-z]*?)"
    rf"(?P<after> ?({FREE}))?\b"
)
KIND_OF_DEFECT = re.compile(r"(defect|fault|anomaly|bad|ng)s? (?!neg|absent)[a-z]")  # as in defect_blob
CONTAINER = re.compile(r"images?|imgs?|photos?|pictures?|pics|frames|parts?|samples?|data|dataset|set|rgb")
SPLIT_WORDS = {*SPLIT_ALIASES, "public"}
UNLABELLED = re.compile(r"(?i)private|unlabell?ed")  # a competition keeps the labels of its private test to itself
# These tell when or where photos were taken. A bare number doesn't: 0 and 1 are often good and faulty.
DATE = re.compile(r"(?<!\d)((19|20)\d\d([-_./ T]?\d\d|[-_.]\d)*|\d\d?[-_.]\d\d?[-_.](19|20)?\d\d)(?!\d)")
OCCASION = re.compile(r"(mon|tues|wednes|thurs|fri|satur|sun)?day|week|shift|session|batch|lot|line|cam|camera")
SIGN = r"[^\w\s.,:#+&()\[\]-]"  # which counts as a word, since `!` and `~` may mean not
WORD = re.compile(rf"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+|{SIGN}")
SERIAL = re.compile(r"\d+|[a-z]")  # of a batch or a line


class Name(NamedTuple):
    verdicts: frozenset[str]  # those that its words may mean
    other_words: tuple[str, ...]  # which are unknown


def split_words(name: str) -> list[str]:
    """Return the words and numbers of `NG_images2` or `NotGood`, in lower case."""
    return [word.lower() for word in WORD.findall(name)]


@lru_cache(maxsize=4096)
def parse_name(name: str) -> Name:
    text = " ".join(split_words(DATE.sub(" ", name)))
    verdicts = set()
    for match in VERDICT.finditer(text):
        is_negated = bool(match["before"]) != bool(match["after"])
        verdicts.add(GOOD if bool(match["good"]) != is_negated else DEFECT)
    words = VERDICT.sub(" ", text).removeprefix("with ").split()
    others = tuple(word for word in words if not (word.isdecimal() or _is_neutral(word)))
    if verdicts and any(re.fullmatch(f"{NOT}|{FREE}", word) for word in others):  # as in no_visible_defects
        verdicts = {GOOD, DEFECT}
    return Name(frozenset(verdicts), others)


def find_plain_verdicts(names: Collection[str]) -> dict[str, str]:
    """Return the verdict of each of a dataset's folder names that plainly gives one."""
    parsed = {name: parse_name(name) for name in names}
    forms = {(name.verdicts, name.other_words) for name in parsed.values()}
    plain = {}
    for text, name in parsed.items():
        if len(name.verdicts) == 1:
            (verdict,) = name.verdicts
            has_twin = (frozenset([OPPOSITE[verdict]]), name.other_words) in forms  # ok_front and ng_front
            names_a_kind = KIND_OF_DEFECT.match(" ".join(split_words(text))) and verdict == DEFECT
            if (has_twin or names_a_kind or not name.other_words) and not _ends_in_flag(text, names):
                plain[text] = verdict
    return plain


def _ends_in_flag(name: str, names: Collection[str]) -> bool:
    """Return whether a name is one of a pair such as `ok_0` and `ok_1`, whose numbers may mean no and yes."""
    base = name[:-1]
    return name.endswith(("0", "1")) and f"{base}0" in names and f"{base}1" in names and f"{base}2" not in names


def is_filler(name: str) -> bool:
    """Return whether a name says no more than that photos lie here, as `Imgs` and `train_data` do."""
    words = split_words(name)
    return bool(words) and all(word in SPLIT_WORDS or CONTAINER.fullmatch(word) for word in words)


def is_neutral_path(folder: str) -> bool:
    """Return whether a path says only that photos lie here, and when or where they were taken."""
    for name in DATE.sub(" day ", folder).split("/"):
        words = split_words(name)
        has_occasion = any(map(OCCASION.fullmatch, words))
        if name and not (
            words and all(_is_neutral(word) or (has_occasion and SERIAL.fullmatch(word)) for word in words)
        ):
            return False
    return True


def _is_neutral(word: str) -> bool:
    return is_filler(word) or bool(OCCASION.fullmatch(word))
