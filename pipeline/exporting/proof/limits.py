"""The limits that a converted model is held to, whatever its target."""

from pipeline.exporting.proof.compare import Comparison
from pipeline.exporting.proof.job import Job, MetricCheck, Refusal

# The most relative L2 error of an output: of any sample in fp32, and over all of them in the others.
LIMITS = {"fp32": 1e-4, "fp16": 1e-2, "int8": 5e-2}
WATCHED_LIMITS = {"fp32": 1e-4, "fp16": 5e-2, "int8": 0.3}  # where a metric that proves something depends on it


def require_limits(job: Job, comparison: Comparison, metric: MetricCheck | None, value: float) -> None:
    """Refuses a model that is past a limit of the job's precision. `value` is its figure for the metric."""
    proving = metric if metric and metric.proves else None
    if job.precision == "fp32":
        comparison.require_each(LIMITS["fp32"])
    if proving:
        _require_metric(job, comparison.stage, proving, value)
    for number, (name, error) in enumerate(comparison.errors().items()):
        limit = LIMITS[job.precision]
        if error > limit and proving and proving.watches(number):
            limit = WATCHED_LIMITS[job.precision]
        comparison.require(name, error, limit)
    if comparison.agreements and comparison.agreement() < job.least_agreement:
        raise Refusal(
            f"{comparison.stage}: only {comparison.agreement():.1%} of the answers for {len(comparison)} samples "
            f"agree with {job.reference.name}'s, and {job.least_agreement:.0%} must "
            f"(PIPELINE.DEPLOY.MIN_AGREEMENT.{job.precision.upper()})"
        )


def _require_metric(job: Job, stage: str, metric: MetricCheck, value: float) -> None:
    if not metric.loss(value) <= metric.allowed + 1e-12:
        raise Refusal(
            f"{stage}: {metric.name} is {value:.4g} against {job.reference.name}'s "
            f"{metric.reference:.4g} on {metric.samples} samples, and only {metric.allowed:.2g} may be lost "
            f"(PIPELINE.DEPLOY.MAX_LOSS.{job.precision.upper()})"
        )
