"""Groups of related photos, as a graph: a link joins two photos that must not be on different sides of a split."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

LONG_SHARE = 0.5  # of a class: a group with so much of it can't be held out, nor trained on alone
STRETCH_SHARE, MIN_STRETCH = 0.05, 10  # of a class, and in photos
GAP_SHARE = 0.25  # of the held-out stretches


class Evidence(IntEnum):
    """What a link rests on, the surest first."""

    PATTERN, COPIES, NAMES, TIMES, PICTURES = range(5)
    LOOKS = 5  # a faint overlap, or the same look, in what is known to be footage
    NEARNESS = 6  # joins nothing, but keeps a frame that is much like a held-out one out of training

    def __str__(self) -> str:
        names = "DATA.GROUP", "file names", "file names", "capture times", "the pictures"
        return names[min(self, Evidence.PICTURES)]


@dataclass
class Grouping:
    """The groups of a dataset's samples."""

    groups: np.ndarray  # each sample's group, as a number
    links: np.ndarray  # pairs of samples, the closest first. One between two groups is where a video was cut
    evidence: np.ndarray  # for each link

    @classmethod
    def unrelated(cls, count: int) -> "Grouping":
        return cls(np.arange(count), np.zeros((0, 2), int), np.zeros(0, int))

    @classmethod
    def from_links(cls, links: np.ndarray, evidence: np.ndarray, strata: np.ndarray) -> "Grouping":
        """Group the linked photos. A group with most of a class, such as one long video, is cut into stretches."""
        joins = evidence < Evidence.NEARNESS
        groups, stratum_sizes = connected_groups(links[joins], len(strata)), np.bincount(strata)
        limits = np.full(len(strata), len(strata))
        for members in members_of(groups, min_size=2):
            counts = np.bincount(strata[members], minlength=len(stratum_sizes))
            if (counts >= LONG_SHARE * stratum_sizes.clip(1))[counts.argmax()]:
                size = stratum_sizes[counts > 0].sum()
                limits[members] = max(STRETCH_SHARE * size, min(MIN_STRETCH, size // 5))
        return cls(_cut(links[joins], limits, is_sure=evidence[joins] <= Evidence.COPIES), links, evidence)

    def take(self, samples: Sequence[int] | np.ndarray) -> "Grouping":
        """Return the grouping of only those samples, which are numbered anew in that order."""
        positions = np.full(len(self.groups), -1)
        positions[samples] = np.arange(len(samples))
        is_kept = (positions[self.links] >= 0).all(1)
        return Grouping(self.groups[samples], positions[self.links[is_kept]], self.evidence[is_kept])

    @property
    def count(self) -> int:
        return len(np.unique(self.groups))

    def at_least(self, count: int) -> "Grouping":
        """Return this grouping if it has that many groups, and else one whose groups are cut into stretches."""
        if self.count >= min(count, len(self.groups)):
            return self
        return self.cut(np.full(len(self.groups), len(self.groups) // count))

    def cut(self, limits: np.ndarray) -> "Grouping":
        """Return the grouping in stretches, each with at most the limit that its samples have."""
        joins = self.links[self.evidence < Evidence.NEARNESS]
        return Grouping(_cut(joins, limits, is_sure=np.zeros(len(joins), bool)), self.links, self.evidence)

    @property
    def is_stretch(self) -> np.ndarray:
        """Whether each sample's group is only a piece of a longer series."""
        ends = self.groups[self.links[self.evidence < Evidence.NEARNESS]]
        return np.isin(self.groups, ends[ends[:, 0] != ends[:, 1]])

    def subjects(self, max_shots: int) -> np.ndarray:
        """Return the groups of one thing's shots. A longer series is a lot, whose parts only resemble each other."""
        one, other = self.groups[self.links].T
        is_series = np.isin(self.evidence, (Evidence.NAMES, Evidence.TIMES, Evidence.LOOKS))
        is_lot = is_series & (np.bincount(self.groups)[one] > max_shots)
        is_kept = (one == other) & ~is_lot & (self.evidence < Evidence.NEARNESS)
        return connected_groups(self.links[is_kept], len(self.groups))

    def deal(self, count: int) -> np.ndarray:
        """Deal the groups out in turn, in the order of their first samples, and return each sample's part."""
        _, firsts, positions = np.unique(self.at_least(count).groups, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[positions] % count

    def gap_around(self, is_held_out: np.ndarray) -> np.ndarray:
        """Return whether each sample lies so near to a held-out stretch of its video that it mustn't be trained on."""
        from scipy.sparse.csgraph import dijkstra

        is_gap = np.zeros(len(self.groups), bool)
        crossing = self.links[is_held_out[self.links].sum(1) == 1]
        if not len(crossing):
            return is_gap
        # Each link is a step long, and a little more the later it comes, so that the surest neighbours go first.
        links, firsts = np.unique(np.sort(self.links, 1), axis=0, return_index=True)
        graph = _graph(links, len(self.groups), 1 + firsts / len(self.links))
        steps = dijkstra(graph, directed=False, indices=np.flatnonzero(is_held_out), min_only=True)
        in_stretches = np.isin(self.groups, self.groups[crossing[is_held_out[crossing]]]).sum()
        wanted = max((steps[~is_held_out] < 2).sum(), round(GAP_SHARE * in_stretches))
        reachable = np.flatnonzero(np.isfinite(steps) & ~is_held_out)
        count = min(wanted, is_held_out.sum(), (~is_held_out).sum() // 3)
        is_gap[reachable[np.argsort(steps[reachable], kind="stable")[:count]]] = True
        return is_gap

    def find_relatives(self, samples: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Return, for each of the samples, one in `among` that is of its clip or shows its scene, or else -1.

        That asks for more than a shared group, which can come from a long chain of pictures, or from their looks alone.
        """
        is_uncut = np.equal(*self.groups[self.links].T)
        clips = connected_groups(self.links[is_uncut & (self.evidence < Evidence.PICTURES)], len(self.groups))
        in_clip = dict(zip(clips[among].tolist(), among.tolist(), strict=True))
        direct = self.links[self.evidence < Evidence.LOOKS]
        both_ways = np.stack([direct, direct[:, ::-1]], 1).reshape(-1, 2)
        linked = dict(both_ways[np.isin(both_ways[:, 1], among)][::-1].tolist())  # the closest is written last
        return np.array([linked.get(sample, in_clip.get(clips[sample], -1)) for sample in samples.tolist()], int)

    def describe_evidence(self) -> str:
        return " and ".join(dict.fromkeys(str(Evidence(kind)) for kind in np.unique(self.evidence))) or "the pictures"

    def describe(self, files: Sequence[str]) -> str:
        """Say what was grouped and by what, or return '' if nothing was."""
        related = members_of(self.groups, min_size=2)
        if not related:
            return ""
        largest = max(related, key=len)
        is_cut = self.is_stretch.any()
        groups = f"{len(related)} groups" if len(related) > 1 else "one group"
        return (
            f"Going by {self.describe_evidence()}, {sum(map(len, related))} of the {len(files)} photos are frames, "
            f"shots or copies of each other, in {groups}. The largest has {len(largest)}, such as "
            f"{files[largest[0]]} and {files[largest[-1]]}.{' A long video is cut into stretches.' if is_cut else ''}"
        )


def connected_groups(links: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse.csgraph import connected_components

    return connected_components(_graph(links, count), directed=False)[1]


def members_of(groups: np.ndarray, min_size: int = 1) -> list[np.ndarray]:
    """Return the positions of each group's members, for the groups that have at least that many."""
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    return [order[start : start + size] for start, size in zip(starts, sizes, strict=True) if size >= min_size]


def _graph(links: np.ndarray, count: int, lengths: np.ndarray | float = 1.0) -> object:
    from scipy.sparse import csr_matrix

    return csr_matrix((np.ones(len(links)) * lengths, links.T.astype(np.int32)), (count, count))


def _cut(links: np.ndarray, limits: np.ndarray, is_sure: np.ndarray) -> np.ndarray:
    """Join linked samples, the closest first, unless a group would outgrow its limit and the link is not sure."""
    from scipy.cluster.hierarchy import DisjointSet

    is_kept = is_sure | (limits[links[:, 0]] >= len(limits))
    groups = connected_groups(links[is_kept], len(limits))
    sizes, joined = np.bincount(groups), DisjointSet(np.unique(groups[links[~is_kept]]).tolist())
    for row in np.flatnonzero(~is_kept):
        one, other = (joined[group] for group in groups[links[row]].tolist())
        if one == other or sizes[one] + sizes[other] <= limits[links[row, 0]]:
            is_kept[row] = True
            if joined.merge(one, other):
                sizes[joined[one]] = sizes[one] + sizes[other]
    return connected_groups(links[is_kept], len(limits))
