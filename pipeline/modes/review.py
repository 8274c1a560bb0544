"""The review command: a local page on which a person checks drafts, an audit's doubts or a service's kept frames."""

import argparse
import os
import secrets
import shlex
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.data.formats.review_file import Status
from pipeline.errors import MAX_LISTED, RunError, UsageError
from pipeline.log import log, logging_to
from pipeline.progress import progress_bar
from pipeline.results.lock import hold_lock
from pipeline.results.names import LOCK
from pipeline.review.doubts import read_doubts
from pipeline.review.folder import ReviewedFolder, read_stored_review
from pipeline.review.labels import read_labels
from pipeline.review.review import Review
from pipeline.review.site import Site
from pipeline.review.sources import Source, find_source
from pipeline.run.signals import handle_stop_signals
from pipeline.runtime.draft_rules import REVIEWED_FOLDER
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.service.flags import DEFAULT_HOST
from pipeline.runtime.service.http_server import listen, serving

USUAL_PORT = 8100
MAX_DEPTH = 3  # of drafts below a run's folder, as in predict/drafts/coco
MAX_REQUEST_BYTES = 50_000_000  # a decision may name every label


def review(args: argparse.Namespace) -> None:
    """Serve the page until a signal comes."""
    with (
        logging_to(None),
        _listen(args.host or DEFAULT_HOST, args.port) as listener,
        open_review(Path(args.folder or "results").expanduser(), args.task or "") as opened,
    ):
        _serve(opened, listener)


@contextmanager
def open_review(folder: Path, task: str = "") -> Iterator[Review]:
    """Yield the review of what the folder holds, with the decisions so far. Its photos are still to be copied."""
    output = folder / REVIEWED_FOLDER
    begun = read_stored_review(output)
    source = find_source(folder, task, begun.source if begun else None)
    if not begun:
        _refuse_second_review(source)
    labels = read_labels(source.labels, output)
    for problem in labels.tree.problems[:MAX_LISTED]:
        log.warning(problem)
    with hold_lock(output / LOCK, f"another review is writing {output}; open its page, or stop it first"):
        reviewed = ReviewedFolder(output, labels, source.name, read_stored_review(output))
        class_map = source.labels.class_map
        doubts = read_doubts(source.audit, reviewed.photos, reviewed.numbers, class_map) if source.audit else []
        yield Review(reviewed, labels, doubts, source.confirmed)


def _refuse_second_review(source: Source) -> None:
    """A run's folder and its label/ name the same drafts, and a person who gave the other would miss their work."""
    place = Path(os.path.abspath(source.audit or source.labels.root))
    for folder in [place, *place.parents[:MAX_DEPTH]]:
        with suppress(UsageError):
            other = read_stored_review(folder / REVIEWED_FOLDER)
            if other and any(photo.is_decided for photo in other.photos):
                found = find_source(folder, "", other.source)
                if place == Path(found.audit or found.labels.root):
                    break
    else:
        return
    command = f"edgepipe review {shlex.quote(os.path.relpath(folder))}"
    raise UsageError(f"a review of these labels was begun already; go on with `{command}`, or move its folder away")


def _listen(host: str, port: int | None) -> socket.socket:
    if port is None:
        with suppress(BundleError):
            return listen(host, USUAL_PORT)
    try:
        return listen(host, port or 0)
    except BundleError as error:
        raise UsageError(str(error)) from None


def _serve(review: Review, listener: socket.socket) -> None:
    stop = threading.Event()

    def on_signal(_number: int, _frame: object) -> None:
        threading.Thread(target=stop.set).start()  # the interrupted code may hold the event's lock

    token, cookie = secrets.token_urlsafe(24), f"edgepipe_review_{listener.getsockname()[1]}"
    limits = {"max_request_body_size": MAX_REQUEST_BYTES}
    with handle_stop_signals(on_signal), serving(Site(review).app, listener, token, cookie, **limits) as address:
        log.info(f"Each decision is saved at once, in {review.folder.root}")
        print(f"The page is at {address} (Ctrl-C ends the review)", flush=True)
        _copy_photos(review.folder)
        while not stop.wait(1):  # Windows lets no signal interrupt an endless wait
            pass
    statuses = [photo.status for photo in review.photos]
    passed, drafts = statuses.count(Status.PASSED), statuses.count(Status.DRAFT)
    left = f", and {drafts} are still model-labelled" if drafts else ""
    log.info(f"\nYou have passed {passed} of {len(statuses)} photos{left}.")
    log.info(f"To train on them:\n  {review.folder.train_command}")


def _copy_photos(folder: ReviewedFolder) -> None:
    """Copy the photos while the page is in use already. One that fails must not keep the others out."""
    failures = []
    with progress_bar("copy photos", len(folder.photos)) as advance:
        for number in range(len(folder.photos)):
            try:
                folder.copy_photos([number])
            except RunError as error:
                failures.append(error)
            advance()
    if failures:
        log.warning(f"{len(failures)} photos are missing until the review is run again: {failures[0]}")
