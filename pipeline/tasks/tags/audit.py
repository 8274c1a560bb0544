"""A tagger's fusion of views, and its audit of labels."""

from collections.abc import Sequence

from pipeline.tasks.spec import View
from pipeline.types import Answer, Fault, Row


def fuse_views(views: Sequence[View], size: Sequence[int]) -> Answer:
    """Return each tag's mean score over the views, and the tags that reach 0.5."""
    view_scores = [answer["all_scores"] for answer, _ in views]
    means = {tag: sum(scores[tag] for scores in view_scores) / len(views) for tag in view_scores[0]}
    labels = sorted((tag for tag, mean in means.items() if mean >= 0.5), key=means.__getitem__, reverse=True)
    return {"labels": labels, "scores": [means[tag] for tag in labels], "all_scores": means}


def find_faults(rows: Sequence[Row], classes: Sequence[str], seed: int) -> list[Fault]:
    """Return the tags that the model contradicts, scored by how far its side, for or against, is ahead."""
    faults: list[Fault] = []
    for index, row in enumerate(rows):
        for tag, score in row["prediction"].per_image["all_scores"].items():
            lead = 2 * score - 1
            if tag in row["truth"].labels and lead < 0:
                faults.append(Fault(index=index, kind="spurious", label=tag, suggestion=None, score=-lead))
            elif tag not in row["truth"].labels and lead > 0:
                faults.append(Fault(index=index, kind="missing", label=None, suggestion=tag, score=lead))
    return sorted(faults, key=lambda fault: -fault["score"])
