"""Comparing outputs with the reference's, the limits that they are held to, and inputs that show more faults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.exporting.proof.job import ExportJob, MetricCheck, ProofError, Reference
from pipeline.runtime.selftest import relative_error
from pipeline.types import Arrays

# An output's relative L2 error: on any sample in fp32, and over all of them in the others.
MAX_ERROR = {"fp32": 1e-4, "fp16": 1e-2, "int8": 5e-2}
MAX_ERROR_UNDER_METRIC = {"fp32": 1e-4, "fp16": 5e-2, "int8": 0.3}  # where an informative metric depends on it


@dataclass
class Comparison:
    """One stage's outputs against the reference's, a sample at a time, so that any number can be compared."""

    stage: str
    reference: Reference
    measure_agreement: Callable[[Arrays, Arrays], float] | None
    align_outputs: Callable[[Arrays, Arrays], Arrays] | None
    # For each sample and output: the sum of the squared errors, and of the squared reference.
    squares: list[list[tuple[float, float]]] = field(default_factory=list)
    agreements: list[float] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.squares)

    def add(self, outputs: Arrays, expected: Arrays) -> None:
        """Count one sample. Refuses outputs that have another shape, or are not finite."""
        for name, output, exact in zip(self.reference.output_names, outputs, expected, strict=True):
            if output.squeeze().shape != exact.squeeze().shape:
                shapes = f"the shape {output.shape}, but {self.reference.name}'s is {exact.shape}"
                raise ProofError(f"{self.stage}: output {name} has {shapes}")
            for stage, array in ((self.reference.name, exact), (self.stage, output)):
                if not np.isfinite(array).all():
                    raise ProofError(f"{stage}: output {name} is not finite")
        outputs = [output.reshape(exact.shape) for output, exact in zip(outputs, expected, strict=True)]
        if self.align_outputs:
            outputs = self.align_outputs(outputs, expected)
        pairs = zip(outputs, (exact.astype(np.float64) for exact in expected), strict=True)
        self.squares.append([(np.square(output - exact).sum(), np.square(exact).sum()) for output, exact in pairs])
        if self.measure_agreement:
            self.agreements.append(self.measure_agreement(outputs, expected))

    def errors(self) -> dict[str, float]:
        """Return each output's relative L2 error over all the samples."""
        errors, norms = np.sum(self.squares, 0).T
        return dict(zip(self.reference.output_names, np.sqrt(errors / norms.clip(1e-24)).tolist(), strict=True))

    def agreement(self) -> float:
        return float(np.mean(self.agreements))

    def require_each_sample(self, limit: float) -> None:
        """Hold every sample to the limit. An output that happens to be near zero is measured against its usual size."""
        if not self.squares:
            return
        for index, name in enumerate(self.reference.output_names):
            errors, norms = np.array(self.squares)[:, index].T
            self.require_within(name, np.sqrt(errors / norms.clip(max(norms.mean(), 1e-24))).max(), limit)

    def require_within(self, name: str, error: float, limit: float) -> None:
        if not error <= limit:
            amount = f"{error:.2g} (relative L2; limit {limit:g})"
            raise ProofError(f"{self.stage}: output {name} differs from {self.reference.name}'s by {amount}")


def require_limits(job: ExportJob, comparison: Comparison, metric: MetricCheck | None, score: float) -> None:
    """Refuse a model that is past a limit of the job's precision. `score` is its value of the metric."""
    if metric and not metric.is_informative:
        metric = None
    if job.precision == "fp32":
        comparison.require_each_sample(MAX_ERROR["fp32"])
    if metric and not metric.loss(score) <= metric.allowed_loss + 1e-12:
        raise ProofError(
            f"{comparison.stage}: {metric.name} is {score:.4g} against {job.reference.name}'s "
            f"{metric.reference:.4g} on {metric.num_samples} samples, and only {metric.allowed_loss:.2g} may be lost "
            f"(PIPELINE.DEPLOY.MAX_LOSS.{job.precision.upper()})"
        )
    for index, (name, error) in enumerate(comparison.errors().items()):
        limit = MAX_ERROR[job.precision]
        if error > limit and metric and metric.depends_on(index):
            limit = MAX_ERROR_UNDER_METRIC[job.precision]
        comparison.require_within(name, error, limit)
    if comparison.agreements and comparison.agreement() < job.min_agreement:
        raise ProofError(
            f"{comparison.stage}: only {comparison.agreement():.1%} of the answers for {len(comparison)} samples "
            f"agree with {job.reference.name}'s, and {job.min_agreement:.0%} must "
            f"(PIPELINE.DEPLOY.MIN_AGREEMENT.{job.precision.upper()})"
        )


def synthetic_inputs(samples: Sequence[Arrays], reference: Reference) -> list[Arrays]:
    """Return made-up inputs, since the real ones may all be alike, or blank, and so hide a wrong layer."""
    rng = np.random.default_rng(0)
    per_input = [_synthesise(np.stack(arrays), rng) for arrays in zip(*samples, strict=True)]
    candidates = map(list, zip(*per_input, strict=True))
    return [sample for sample in candidates if is_well_conditioned(sample, reference, rng)]


def _synthesise(batch: np.ndarray, rng: np.random.Generator) -> Arrays:
    """Return five arrays like the batch's: noise over its range, dark, bright, a slope, and noise around zero."""
    low, high = _value_range(batch)
    noise = rng.random((4, *batch.shape[1:]))
    slope = np.linspace(0, 1, noise[0].size).reshape(noise[0].shape)
    centred = (rng.normal(0, max(abs(low), abs(high)) / 2, batch.shape[1:]) - low) / (high - low)
    fractions = [noise[0], 0.1 * noise[1], 1 - 0.1 * noise[2], 0.9 * slope + 0.1 * noise[3], centred]
    return [to_range(fraction, batch) for fraction in fractions]


def _value_range(batch: np.ndarray) -> tuple[float, float]:
    return (batch.min(), batch.max()) if np.ptp(batch) else (batch.min() - 1, batch.max() + 1)


def to_range(fractions: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Return values like the batch's, where a fraction of 0 is its lowest and 1 its highest."""
    low, high = _value_range(batch)
    values = low + (high - low) * fractions
    if np.ptp(batch) and np.array_equal(batch, batch.round()):  # pixels or indices, which must stay such
        values = values.round().clip(low, high)
    return values.astype(np.float32)


def is_well_conditioned(sample: Arrays, reference: Reference, rng: np.random.Generator) -> bool:
    """Return False if the model rejects the input, or rounding alone moves its outputs: no conversion is to blame."""
    nudged = [np.where(x == x.round(), x, x * (1 + 1e-7 * rng.normal(size=x.shape))).astype("f4") for x in sample]
    try:
        pairs = list(zip(reference.run(nudged), reference.run(sample), strict=True))
    except Exception:  # the model's own checks
        return False
    return all(np.isfinite(moved + exact).all() and relative_error([moved], [exact]) < 2e-5 for moved, exact in pairs)
