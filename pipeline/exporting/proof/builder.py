"""From a model to a proven bundle: convert, prove, reduce the precision, and prove again."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import onnx

from pipeline.errors import UsageError
from pipeline.exporting.onnx.graphs import onnx_runner
from pipeline.exporting.onnx.metadata import describe_file
from pipeline.exporting.proof.compare import MAX_ERROR, Comparison, require_limits, synthetic_inputs
from pipeline.exporting.proof.job import ExportJob, Forward, ProofError
from pipeline.exporting.proof.process import BundleProcess
from pipeline.exporting.proof.record import VECTORS_PASSED, Proof, ProofStage
from pipeline.exporting.proof.staging import StagedBundle
from pipeline.exporting.proof.target import ConvertedModel, Quantiser, Target
from pipeline.log import log
from pipeline.privacy import hide_paths
from pipeline.runtime.latency import MIN_HARMLESS_SPEEDUP, MIN_WORTHWHILE_SPEEDUP
from pipeline.types import Arrays

ROUTE_SAMPLES = 16  # a route is chosen on these; the proof then runs on all
WARNING_SAMPLES = 4
SENSITIVITY_SAMPLES = 8


class BundleBuilder:
    """Builds one target's bundle in a scratch folder. `proof` is its verification.json, as far as it has come."""

    def __init__(self, job: ExportJob, target: Target, scratch: Path) -> None:
        self.job, self.target, self.scratch = job, target, scratch
        self.reference = job.reference
        self.runtime = target.backend.name
        self.onnx_file: Path | None = None  # the first export that was right
        self.samples = list(_require_one_shape(job.test.samples(ROUTE_SAMPLES)))
        self.synthetic_samples: list[Arrays] = []
        self.bundle = StagedBundle(job, target, self.samples[0], scratch / "bundle")
        self.proof = Proof(passed=False, runtime=self.runtime, precision=job.precision, weights="", weights_digest="")
        self.proof |= job.provenance
        self.proof |= Proof(samples=len(self.samples), routes=[], stages=[{"name": job.reference.name}])
        self.proof["notes"] = list(job.provenance.get("notes", []))

    def build(self) -> None:
        """Finish the bundle in the job's precision, or raise at the first part of the proof that fails."""
        job = self.job
        self._check_reference()
        fp32 = self.convert()
        with self.bundle.start(fp32) as process:
            if job.check_links:
                self.proof["links"] = job.check_links(process)
            for warning in self.target.hardware_warnings(fp32, process, self.samples[:WARNING_SAMPLES]):
                log.warning(warning)
                self.proof.setdefault("warnings", []).append(warning)
            self._prove(fp32, process)
            if job.precision == "int8":
                quantiser = self.target.calibrate(fp32, process, job.calibration())
        if job.precision == "fp16":
            fp16 = self.target.to_fp16(fp32)
            with self.bundle.start(fp16) as process:
                self._prove(fp16, process)
        elif job.precision == "int8":
            self._prove_int8(quantiser)
        if job.precision != "fp32":
            self._note_speed()
        self._replay_ports()
        self.proof["passed"] = True

    def _compare(self, stage: str, forward: Forward, samples: Iterable[Arrays], *, answers: bool = False) -> Comparison:
        """Compare those samples' outputs with the reference's and, with `answers`, what they decode to."""
        comparison = Comparison(stage, self.reference, self.job.agreement if answers else None, self.job.align_outputs)
        for sample in _require_one_shape(samples):
            comparison.add(forward(sample), self.reference.run(sample))
        return comparison

    def _record_stage(self, comparison: Comparison, measured: ProofStage) -> None:
        """Add a row to the proof's table, in place of any earlier one of that name."""
        errors = comparison.errors()
        stage: ProofStage = {"name": comparison.stage, "error": max(errors.values()), "outputs": errors, **measured}
        if comparison.agreements:
            stage["agreement"] = comparison.agreement()
        others = [other for other in self.proof["stages"] if other["name"] != comparison.stage]
        self.proof["stages"] = [*others, stage]

    # The model as it was trained.

    def _check_reference(self) -> None:
        self._compare(self.reference.name, self.reference.run, self.samples)  # refuses outputs that aren't finite
        self.synthetic_samples = synthetic_inputs(self.samples, self.reference)
        self.reference.require_static_graph(self.samples + self.synthetic_samples)
        self.proof["own_inputs"] = len(self.synthetic_samples)
        self._record_metric()

    def _record_metric(self) -> None:
        metric, notes = self.job.test.metric, self.proof["notes"]
        deciding = "the outputs and the answers" if self.job.agreement else "the outputs"
        if metric is None:
            notes.append(f"No metric is named, so {deciding} decide.")
            return
        if math.isfinite(metric.reference):
            self.proof["stages"][0]["metric"] = metric.reference
            self.proof["metric"] = {
                "name": metric.name,
                "samples": metric.num_samples,
                "allowed_loss": metric.allowed_loss,
                "pytorch": metric.reference,
                "proves": metric.is_informative,
            }
        if not metric.is_informative:
            reason = f"{self.reference.name}'s own {metric.name} is {metric.reference:.4f}"
            if math.isfinite(metric.chance):
                reason += f", and ignoring the input gives {metric.chance:.4f}"
            notes.append(f"The metric proved nothing on {metric.num_samples} samples: {reason}. So {deciding} decide.")

    # Converting it.

    def convert(self) -> ConvertedModel:
        """Return the fp32 model from the first route that gives the reference's outputs."""
        attempts = self.proof["routes"]
        routes = [route for route in self.reference.routes if route in self.target.routes]
        if not routes:
            raise ProofError(
                f"{self.target.converter} can't convert {self.reference.name}; it needs the PyTorch module"
            )
        for route in routes:
            try:
                model = self._convert_by_route(route)
            except ProofError as error:
                log.info(f"The {route} route failed. {error}")
                attempts.append({"route": route, "passed": False, "reason": hide_paths(str(error))})
                continue
            attempts.append({"route": route, "passed": True})
            self.proof.update({"route": route, "converter": self.target.converter})
            if self.onnx_file is None and len(attempts) > 1:
                self.proof["notes"].append("No ONNX export was right, so there is no ONNX file.")
            return model
        raise ProofError("\n".join(f"  {attempt['route']}: {attempt['reason']}" for attempt in attempts))

    def _convert_by_route(self, route: str) -> ConvertedModel:
        (self.scratch / route).mkdir()
        exported = self.reference.write(route, self.scratch / route)
        if exported.suffix == ".onnx":
            describe_file(exported, self.job)
            self._prove_onnx(exported)
        try:
            return self._convert_file(exported)
        except ProofError:
            if rewritten := self.target.rewrite(exported):
                return self._convert_file(rewritten)
            raise

    def _prove_onnx(self, file: Path) -> None:
        comparison = self._require_exact("onnxruntime", onnx_runner(file))
        if self.onnx_file is None:
            self.onnx_file = file
            self._record_stage(comparison, {"bytes": file.stat().st_size})
            model = onnx.load(file)
            opset = model.opset_import[0].version
            counts = dict(Counter(node.op_type for node in model.graph.node).most_common())
            self.proof["onnx"] = {"opset": opset, "nodes": len(model.graph.node), "operators": counts}
            log.debug(f"The ONNX graph (opset {opset}) has {', '.join(f'{n} {name}' for name, n in counts.items())}")

    def _convert_file(self, source: Path) -> ConvertedModel:
        model = self.target.convert(source, self.samples[0])
        with self.bundle.start(model) as process:
            try:
                self._require_exact(self.runtime, process.forward)
            except ProofError as error:
                sample = (self.synthetic_samples or self.samples)[0]
                cause = self.target.diagnose(str(error), model, process, self.onnx_file, sample)
                raise ProofError(f"{error}.{cause}") from None
        return model

    def _require_exact(self, stage: str, forward: Forward) -> Comparison:
        """Hold a conversion to fp32's limit, on the first samples and on the synthetic ones."""
        comparison = self._compare(stage, forward, self.samples)
        comparison.require_each_sample(MAX_ERROR["fp32"])
        synthetic = self._compare(f"{stage}, on varied inputs", forward, self.synthetic_samples)
        synthetic.require_each_sample(MAX_ERROR["fp32"])
        return comparison

    # Proving it.

    def _prove(self, model: ConvertedModel, process: BundleProcess) -> None:
        """Hold a model to every limit on the test split. The one in the job's precision completes the bundle."""
        test = self.job.test
        is_final = model.precision == self.job.precision
        comparison = self._compare(f"{self.runtime} {model.precision}", process.forward, test.samples(-1), answers=True)
        score = test.metric.score(process) if test.metric and is_final else math.nan
        measured: ProofStage = {"latency_ms": process.latency(self.samples[0]), "bytes": model.size}
        if math.isfinite(score):
            measured["metric"] = score
        self._record_stage(comparison, measured)
        self.proof["samples"] = len(comparison)
        if not is_final:
            comparison.require_each_sample(MAX_ERROR[model.precision])
            return
        require_limits(self.job, comparison, test.metric, score)
        if "metric" in self.proof and math.isfinite(score):
            self.proof["metric"][self.runtime] = score
        has_vectors = self.bundle.finish(model, process, self.samples)
        if fault := process.replay():
            raise ProofError(f"the bundle fails its own test vectors: {fault}")
        self.proof["languages"] = ["python"] if has_vectors else []

    def _prove_int8(self, quantiser: Quantiser) -> None:
        """Choose the layers to keep in floating point, so that every limit holds in validation, and then in test."""
        if not quantiser.layers:
            raise ProofError(f"{self.runtime} int8: the model has no convolution or linear layer to quantise")
        validation = self.job.validation() if self.job.validation else None
        few_samples = cache(lambda: list((validation or self.job.test).samples(SENSITIVITY_SAMPLES)))

        def prove(model: ConvertedModel) -> None:
            with self.bundle.start(model) as process:
                if validation:
                    stage = f"{self.runtime} int8, in validation"
                    comparison = self._compare(stage, process.forward, validation.samples(-1), answers=True)
                    score = validation.metric.score(process) if validation.metric else 0.0
                    require_limits(self.job, comparison, validation.metric, score)
                self._prove(model, process)

        float_layers = quantiser.choose_float_layers(prove, lambda model: self._int8_error(model, few_samples()))
        self.proof["float_layers"] = float_layers
        total = len(quantiser.layers)
        listed = f"; kept in floating point: {', '.join(float_layers)}" if float_layers else ""
        self.proof["notes"].append(f"{total - len(float_layers)} of {total} layers are in int8{listed}.")

    def _int8_error(self, model: ConvertedModel, samples: list[Arrays]) -> float:
        with self.bundle.start(model) as process:
            try:
                comparison = self._compare(f"{self.runtime} int8", process.forward, samples, answers=True)
            except ProofError:
                return math.inf
        # Beside boxes in pixels, an error in the scores hardly shows in a table's relative error.
        disagreement = 1 - comparison.agreement() if comparison.agreements else 0
        return sum(comparison.errors().values()) + disagreement

    def _note_speed(self) -> None:
        """Note a disappointing speed. fp16 is chosen for its size, so there only a slowdown is worth a word."""
        precision = self.job.precision
        fp32_ms, reduced_ms = (stage["latency_ms"] for stage in self.proof["stages"][-2:])
        speedup = fp32_ms / reduced_ms
        is_slower = self.proof["slower_than_fp32"] = speedup < MIN_HARMLESS_SPEEDUP
        if is_slower or (precision == "int8" and speedup < MIN_WORTHWHILE_SPEEDUP):
            gain = "no" if speedup <= 1 else "little"
            note = f"{precision} is smaller, but {gain} quicker on this machine: {speedup:.2f} times fp32's speed"
            self.proof["notes"].append(note + (", so it is slower here." if is_slower else "."))

    def _replay_ports(self) -> None:
        """Replay the test vectors in the bundle's other languages."""
        languages, notes = self.proof["languages"], self.proof["notes"]
        if not languages:  # the bundle has neither preprocessing nor decoding
            return
        for language, why_not in self.target.replay_ports(self.bundle.folder).items():
            if why_not:
                notes.append(f"The test vectors were not replayed in {language}, since {hide_paths(why_not)}.")
            else:
                languages.append(language)
        notes.append(f"{VECTORS_PASSED} {' and '.join(languages)}.")


def _require_one_shape(samples: Iterable[Arrays]) -> Iterable[Arrays]:
    first = None
    for sample in samples:
        shapes = [array.shape for array in sample]
        first = first or shapes
        if shapes != first:
            raise UsageError("the samples differ in shape, but a deployed model has one; resize them in the dataset")
        yield sample
