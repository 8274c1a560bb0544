"""A task's decoder in the proof: what the manifest says of it, and whether the bundle decodes as it does."""

from collections.abc import Sequence
from typing import Any

from pipeline.errors import UsageError
from pipeline.exporting.proof.job import Job, Refusal, Runner
from pipeline.imaging.images import Preprocess
from pipeline.runtime.image import Frame
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.model import kind_of
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.user_decoder import alike
from pipeline.types import Arrays

LINK_SAMPLES = 16  # on which the steps before and after the network are compared


def input_frame(sample: Arrays, preprocess: Preprocess | None) -> Frame:
    """The frame of a photo that has the input's own size."""
    height, width = (1, 1, *sample[0].shape)[-2:]
    return (preprocess or Preprocess((height, width))).frame((height, width))


def decode_with(job: Job, decoder: Decoder, sample: Arrays, preprocess: Preprocess | None) -> None:
    """Makes the job's bundle give that decoder's answers, and has the proof compare them."""
    frame = input_frame(sample, preprocess)
    job.post = decoder.entry([output.shape for output in job.reference.run(sample)], frame.input_size)
    _require_known_kind(decoder, job.post["task"])
    job.decoder_file, job.aligned = decoder.file(), getattr(decoder, "aligned", None)
    check_images = job.check_links

    def agreement(one: Arrays, other: Arrays) -> float:
        return decoder.agreement(decoder.decode(one, frame), decoder.decode(other, frame))

    def check_links(runner: Runner) -> dict[str, Any]:
        count = 0
        # A user's code may go wrong for one rare class, so it is tried on every sample.
        for count, each in enumerate(job.test.samples(-1 if job.decoder_file else LINK_SAMPLES), 1):
            require_same_decoding(decoder, runner, job.reference.run(each), frame, f"sample {count}")
        return {"decoded_samples": count, **(check_images(runner) if check_images else {})}

    job.agreement, job.check_links = agreement, check_links


def _require_known_kind(decoder: Decoder, task: str) -> None:
    name = type(decoder).__name__
    try:
        kind_of(task)
    except BundleError:
        raise UsageError(
            f"{name} gives the task {task!r}, which no bundle can decode. For answers of a new kind, write a decoder "
            "that is not a subclass of Decoder: the bundle then carries its code"
        ) from None


def changes_for(decoder: Decoder, threshold: float, outputs: Arrays, input_size: Sequence[int]) -> dict[str, Any]:
    """What the manifest must say otherwise for the bundle to answer at that threshold."""
    dims = [output.shape for output in outputs]
    usual = decoder.entry(dims, input_size)
    other = decoder.at_threshold(threshold).entry(dims, input_size)
    return {key: value for key, value in other.items() if value != usual[key]}


def require_same_decoding(decoder: Decoder, runner: Runner, outputs: Arrays, frame: Frame, name: str) -> int:
    """Compares the two answers at a threshold of 0, which holds even if the model finds nothing.

    Returns how many objects that compared: 1 for an answer that has no threshold.
    """
    changes = changes_for(decoder, 0.0, outputs, frame.input_size)
    found = runner.decode(outputs, frame.size, changes)  # first, since a decoder may change the outputs in place
    wanted = decoder.at_threshold(0.0).decode(outputs, frame)
    if not alike(wanted, found, atol=1e-5, equal_nan=True):
        message = f"decoding: the bundle gives other answers for {name} from the same outputs"
        if decoder.file():
            message += (
                f": {str(found)[:200]}, against {str(wanted)[:200]}. It makes the decoder again from its one file and "
                "its settings as JSON, so that is all that the answers may depend on"
            )
        raise Refusal(message)
    return len(wanted["labels"]) if changes else 1
