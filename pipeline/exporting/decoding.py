"""A task's decoder in the proof: what the manifest says of it, and whether the bundle decodes as it does."""

from collections.abc import Sequence
from typing import cast

from pipeline.errors import UsageError
from pipeline.exporting.proof.job import BundleRunner, ExportJob, ProofError
from pipeline.imaging.images import Preprocess
from pipeline.runtime.image import Frame
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.model import find_kind
from pipeline.tasks.decoder import Decoder
from pipeline.tasks.user_decoder import is_close
from pipeline.types import Arrays, PostProcess

LINK_SAMPLES = 16  # on which the steps before and after the network are compared


def input_frame(sample: Arrays, preprocess: Preprocess | None) -> Frame:
    """Return the frame of a photo that has the input's own size."""
    height, width = (1, 1, *sample[0].shape)[-2:]
    return (preprocess or Preprocess((height, width))).frame((height, width))


def attach_decoder(job: ExportJob, decoder: Decoder, sample: Arrays, preprocess: Preprocess | None) -> None:
    """Make the job's bundle give that decoder's answers, and have the proof compare them."""
    frame = input_frame(sample, preprocess)
    job.post = decoder.manifest_entry([output.shape for output in job.reference.run(sample)], frame.input_size)
    try:
        find_kind(job.post["task"])
    except BundleError:
        raise UsageError(
            f"{type(decoder).__name__} gives the task {job.post['task']!r}, which no bundle can decode. For answers of "
            "a new kind, write a decoder that is not a subclass of Decoder: the bundle then carries its code"
        ) from None
    check_images = job.check_links

    def agreement(outputs: Arrays, expected: Arrays) -> float:
        return decoder.agreement(decoder.decode(outputs, frame), decoder.decode(expected, frame))

    def check_links(runner: BundleRunner) -> dict[str, int]:
        count = 0
        # A user's code may go wrong for one rare class, so it is tried on every sample.
        for count, inputs in enumerate(job.test.samples(-1 if job.decoder_file else LINK_SAMPLES), 1):
            require_same_decoding(decoder, runner, job.reference.run(inputs), frame, f"sample {count}")
        return {"decoded_samples": count, **(check_images(runner) if check_images else {})}

    job.decoder_file = decoder.source_file()
    job.align_outputs = getattr(decoder, "align_outputs", None)
    job.agreement = agreement
    job.check_links = check_links


def threshold_overrides(decoder: Decoder, threshold: float, outputs: Arrays, input_size: Sequence[int]) -> PostProcess:
    """Return the fields of the manifest to override, for the bundle to answer at that score threshold."""
    dims = [output.shape for output in outputs]
    default = dict(decoder.manifest_entry(dims, input_size))
    changed = decoder.at_threshold(threshold).manifest_entry(dims, input_size)
    return cast(PostProcess, {key: value for key, value in changed.items() if value != default.get(key)})


def require_same_decoding(decoder: Decoder, runner: BundleRunner, outputs: Arrays, frame: Frame, name: str) -> int:
    """Compare the decoder's and the bundle's answers at a threshold of 0, which works even if the model finds nothing.

    Returns how many objects were compared: 1 for an answer that has no threshold.
    """
    overrides = threshold_overrides(decoder, 0.0, outputs, frame.input_size)
    actual = runner.decode(outputs, frame.size, overrides)  # first, since a decoder may change the outputs in place
    expected = decoder.at_threshold(0.0).decode(outputs, frame)
    if not is_close(expected, actual, atol=1e-5, equal_nan=True):
        message = f"decoding: the bundle gives other answers for {name} from the same outputs"
        if decoder.source_file():
            message += (
                f": {str(actual)[:200]}, against {str(expected)[:200]}. It makes the decoder again from its one file "
                "and its settings as JSON, so that is all that the answers may depend on"
            )
        raise ProofError(message)
    return len(expected["labels"]) if overrides else 1
