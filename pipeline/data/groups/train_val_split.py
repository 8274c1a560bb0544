"""The split that is made where a dataset holds nothing out. Each group of related photos stays on one side."""

import hashlib
from collections.abc import Callable, Mapping

import numpy as np

from pipeline.data.folder.index import DatasetIndex
from pipeline.data.groups.grouping import Evidence, Grouping, members_of
from pipeline.errors import UsageError

GAP = "gap"  # the side of the frames that border a held-out stretch, and are not used
STRETCHES = 5  # of each clip, if no whole one can be held out
MAX_CLASS_SHARE = 0.5  # of a class's labels, past which no further group with that class is held out


def seeded_draws(texts: list[str]) -> np.ndarray:
    """Return a number from 0 to 1 for each text, which depends on nothing else."""
    digests = b"".join(hashlib.sha256(text.encode(errors="replace")).digest()[:4] for text in texts)
    return np.frombuffer(digests, "<u4") / 2**32


def split_train_val(
    index: DatasetIndex,
    images: np.ndarray,
    *,
    draws: np.ndarray,
    fraction: float,
    strata: np.ndarray | None,
    may_hold_out: np.ndarray,
    saved: Mapping[str, str],
    side: str,
    find_groups: Callable[[], Grouping],
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each of the images is held out, and whether it lies in the gap around those that are.

    Args:
        index: The whole dataset.
        images: Those to split.
        draws: A seeded number for each, by which the lowest are held out first.
        fraction: The share to hold out.
        strata: Each image's class, if each class is to give exactly that share.
        may_hold_out: Whether each image may be held out.
        saved: The side that an earlier run gave each file, which it keeps.
        side: What the held-out side is called there.
        find_groups: Gives the whole dataset's groups. That takes time, so it is asked only if some file is new.
    """
    sides = np.array([saved.get(file, "") for file in index.files.take(images)])
    is_new, is_held_out, is_gap = sides == "", (sides == side) & may_hold_out, sides == GAP
    if not is_new.any() and is_held_out.any():
        return is_held_out, is_gap
    if strata is None:  # a quota that follows the draws lets an image keep its side when others are added
        quotas = np.array([(is_held_out | is_new & may_hold_out & (draws < fraction)).sum()])
        strata = np.zeros(len(images), int)
    else:
        quotas = np.round(fraction * np.bincount(strata[may_hold_out], minlength=strata.max() + 1)).astype(int)
    was_trained = ~is_new & ~is_held_out & ~is_gap

    def choose(groups: np.ndarray) -> np.ndarray:
        is_free = is_new & may_hold_out & ~np.isin(groups, groups[was_trained])
        chosen = is_held_out | is_free & np.isin(groups, groups[is_held_out])
        free = np.flatnonzero(is_free & ~chosen)
        candidates = sorted((free[rows] for rows in members_of(groups[free])), key=lambda members: draws[members[0]])
        return _fill_quotas(chosen, candidates, strata, quotas.clip(1), _ClassGuard(index, images))

    grouping = find_groups().take(images)
    chosen = choose(grouping.groups)
    # Where each clip has a class of its own, none can be spared whole.
    may_cut = not saved and Evidence.PATTERN not in grouping.evidence and len(quotas) == 1
    is_one_clip = chosen.sum() > 1 and len(set(grouping.groups[chosen])) == 1
    if may_cut and is_one_clip and not _ClassGuard(index, images).admits(np.flatnonzero(chosen)):
        grouping = grouping.cut(np.bincount(grouping.groups)[grouping.groups] // STRETCHES)
        chosen = choose(grouping.groups)
    groups, is_held_out = grouping.groups, chosen
    if not is_held_out.any() and (grouping.count < len(images) or saved):
        raise UsageError(
            "no photos can be held out, since all are of one group or were trained on before. "
            "Add other photos, or name smaller groups with DATA.GROUP"
        )
    # Drafts are never held out, but one of a held-out clip would give that clip away.
    is_near = grouping.gap_around(is_held_out) | np.isin(groups, groups[is_held_out])
    is_gap |= is_new & is_near & ~is_held_out & ~np.isin(groups, groups[was_trained])
    has_training = np.isin(strata, strata[~is_held_out & ~is_gap])  # a class needs that more than it needs a gap
    return is_held_out, is_gap & has_training


class _ClassGuard:
    """Keeps a clip from taking most of a class's labels out of training."""

    def __init__(self, index: DatasetIndex, images: np.ndarray) -> None:
        self.index, self.images = index, images
        self.room = MAX_CLASS_SHARE * self._count(index.labels[np.isin(index.image_of_label, images)])

    def admits(self, members: np.ndarray) -> bool:
        """Return whether those images may be held out too, and if so count them as held out."""
        counts = self._count(np.concatenate([self.index.labels[self.index.rows(n)] for n in self.images[members]]))
        if len(members) > 1 and (counts > self.room.clip(0)).any():
            return False
        self.room -= counts
        return True

    def _count(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=len(self.index.class_names))


def _fill_quotas(
    is_held_out: np.ndarray,
    candidates: list[np.ndarray],
    strata: np.ndarray,
    quotas: np.ndarray,
    guard: _ClassGuard,
) -> np.ndarray:
    """Hold out each group in turn that brings the classes nearer to their quotas, and leaves them some to train on.

    A class that has then given nothing gives its smallest group, however large that is.
    """

    def count(members: np.ndarray) -> np.ndarray:
        return np.bincount(strata[members], minlength=len(quotas))

    held, sizes = count(is_held_out), np.bincount(strata, minlength=len(quotas))
    for members in candidates:
        after = held + count(members)
        is_nearer = np.abs(after - quotas).sum() < np.abs(held - quotas).sum()
        if is_nearer and ((after < sizes) | (after == held)).all() and guard.admits(members):
            is_held_out[members], held = True, after
    for members in sorted(candidates, key=len):
        after = held + count(members)
        if not held[after > held].all() and ((after < sizes) | (after == held)).all():
            is_held_out[members], held = True, after
    return is_held_out
