"""The limits that a converted model is held to, whatever its target."""

from pipeline.exporting.proof.compare import Comparison
from pipeline.exporting.proof.job import ExportJob, MetricCheck, ProofError

# An output's relative L2 error: on any sample in fp32, and over all of them in the others.
MAX_ERROR = {"fp32": 1e-4, "fp16": 1e-2, "int8": 5e-2}
MAX_ERROR_UNDER_METRIC = {"fp32": 1e-4, "fp16": 5e-2, "int8": 0.3}  # where an informative metric depends on it


def require_limits(job: ExportJob, comparison: Comparison, metric: MetricCheck | None, score: float) -> None:
    """Refuse a model that is past a limit of the job's precision. `score` is its figure for the metric."""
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
