"""Comparing outputs, and making inputs that show more faults."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline.exporting.proof.job import Reference, Refusal
from pipeline.runtime.vectors import relative_error
from pipeline.types import Arrays


class Comparison:
    """One stage's outputs against the reference's, a sample at a time, so that any number can be compared."""

    def __init__(
        self,
        stage: str,
        reference: Reference,
        agree: Callable[[Arrays, Arrays], float] | None,
        aligned: Callable[[Arrays, Arrays], Arrays] | None = None,
    ) -> None:
        self.stage, self.reference, self.agree, self.aligned = stage, reference, agree, aligned
        self.squares: list[list[tuple[float, float]]] = []  # for each sample and output: the difference's, and its own
        self.agreements: list[float] = []

    def __len__(self) -> int:
        return len(self.squares)

    def add(self, found: Arrays, wanted: Arrays) -> None:
        for name, ours, theirs in zip(self.reference.output_names, found, wanted, strict=True):
            if ours.squeeze().shape != theirs.squeeze().shape:
                shapes = f"the shape {ours.shape}, but {self.reference.name}'s is {theirs.shape}"
                raise Refusal(f"{self.stage}: output {name} has {shapes}")
            for stage, array in ((self.reference.name, theirs), (self.stage, ours)):
                if not np.isfinite(array).all():
                    raise Refusal(f"{stage}: output {name} is not finite")
        found = [ours.reshape(theirs.shape) for ours, theirs in zip(found, wanted, strict=True)]
        found = self.aligned(found, wanted) if self.aligned else found
        pairs = zip(found, (theirs.astype(np.float64) for theirs in wanted), strict=True)
        self.squares.append([(np.square(ours - exact).sum(), np.square(exact).sum()) for ours, exact in pairs])
        if self.agree:
            self.agreements.append(self.agree(found, wanted))

    def errors(self) -> dict[str, float]:
        """Each output's relative L2 error over all the samples."""
        differences, sizes = np.sum(self.squares, 0).T
        return dict(zip(self.reference.output_names, np.sqrt(differences / sizes.clip(1e-24)).tolist(), strict=True))

    def agreement(self) -> float:
        return float(np.mean(self.agreements))

    def require_each(self, limit: float) -> None:
        """Of every sample. An output that happens to be near zero is measured against its usual size."""
        if not self.squares:
            return
        for number, name in enumerate(self.reference.output_names):
            differences, sizes = np.array(self.squares)[:, number].T
            self.require(name, np.sqrt(differences / sizes.clip(max(sizes.mean(), 1e-24))).max(), limit)

    def require(self, name: str, error: float, limit: float) -> None:
        if not error <= limit:
            amount = f"{error:.2g} (relative L2; limit {limit:g})"
            raise Refusal(f"{self.stage}: output {name} differs from {self.reference.name}'s by {amount}")


def varied_inputs(samples: Sequence[Arrays], reference: Reference) -> list[Arrays]:
    """Inputs of the proof's own, since the given ones may all be alike, or blank, and so hide a wrong layer."""
    generator = np.random.default_rng(0)
    columns = [_varied(np.stack(column), generator) for column in zip(*samples, strict=True)]
    return [
        list(sample) for sample in zip(*columns, strict=True) if _has_one_answer(list(sample), reference, generator)
    ]


def _varied(given: np.ndarray, generator: np.random.Generator) -> Arrays:
    """Noise over the given range; dark; bright; a slope; and around zero."""
    low, high = (given.min(), given.max()) if np.ptp(given) else (given.min() - 1, given.max() + 1)
    noise = generator.random((4, *given.shape[1:]))
    slope = np.linspace(0, 1, noise[0].size).reshape(noise[0].shape)
    shares = [noise[0], 0.1 * noise[1], 1 - 0.1 * noise[2], 0.9 * slope + 0.1 * noise[3]]
    centred = generator.normal(0, max(abs(low), abs(high)) / 2, given.shape[1:])
    arrays = [*(low + (high - low) * share for share in shares), centred]
    if np.ptp(given) and np.array_equal(given, given.round()):  # pixels or indices, which must stay such
        arrays = [array.round().clip(low, high) for array in arrays]
    return [array.astype(np.float32) for array in arrays]


def _has_one_answer(sample: Arrays, reference: Reference, generator: np.random.Generator) -> bool:
    """No conversion is blamed for an input that the model rejects, or where rounding alone moves its outputs."""
    nudged = [np.where(a == a.round(), a, a * (1 + 1e-7 * generator.normal(size=a.shape))).astype("f4") for a in sample]
    try:
        pairs = list(zip(reference.run(nudged), reference.run(sample), strict=True))
    except Exception:  # the model's own checks
        return False
    return all(np.isfinite(one + other).all() and relative_error([one], [other]) < 2e-5 for one, other in pairs)
