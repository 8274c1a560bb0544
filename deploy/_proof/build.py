"""From a model to a proven bundle: convert, prove, reduce the precision, and prove again."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline import UsageError, log
from pipeline.proof import Arrays, Evidence, Job, Refusal

from .._targets.ncnn import convert as _routes
from .._targets.ncnn import int8 as _int8
from .._targets.ncnn import layers as _ncnn
from .._targets.ncnn.overflow import fp16_worries
from .._targets.ncnn.rewrite import rewritten
from ..latency import WORTHWHILE
from .child import Child
from .compare import Comparison, first_wrong_layer, remedy, varied_inputs
from .stage import Stage

# The most relative L2 error of an output: of any sample in fp32, and over all of them in the others.
LIMITS = {"fp32": 1e-4, "fp16": 1e-2, "int8": 5e-2}
WATCHED_LIMITS = {"fp32": 1e-4, "fp16": 5e-2, "int8": 0.3}  # where a metric that proves something depends on it
ROUTE_SAMPLES = 16  # a route is chosen on these; the proof then runs on all


class Build:
    """`proof` is what verification.json is to hold, as far as the build has come."""

    def __init__(self, job: Job, scratch: Path) -> None:
        self.job, self.reference, self.scratch = job, job.reference, scratch
        self.onnx2ncnn = _routes.find_onnx2ncnn(job.onnx2ncnn)
        self.onnx: Path | None = None
        self.samples = list(self.same_shaped(job.test.samples(ROUTE_SAMPLES)))
        self.own: list[Arrays] = []
        self.stage = Stage(job, self.samples[0], scratch / "bundle")
        self.proof: dict[str, Any] = {"passed": False, "precision": job.precision, "weights": "", **job.about}
        self.proof |= {
            "samples": len(self.samples),
            "routes": [],
            "stages": [{"name": self.reference.name}],
            "notes": [],
        }

    def run(self) -> tuple[Path, Path | None]:
        """Returns the bundle's folder, and the ONNX file if one was right."""
        job, proof = self.job, self.proof
        self.compare(self.reference.name, self.reference.run, self.samples)  # refuses outputs that aren't finite
        self.own = varied_inputs(self.samples, self.reference)
        self.reference.examine(self.samples + self.own)
        proof["own_inputs"] = len(self.own)
        self.note_metric()
        param, weights = self.convert()
        layers = _ncnn.parse_param(param)
        with self.stage.load(param, weights) as child:
            if job.check_links:
                proof["links"] = job.check_links(child)
            with suppress(Refusal):  # for fp32, weights of an unknown layout only go unexamined
                layers = _ncnn.with_weights(layers, weights)
            for worry in fp16_worries(layers, child, self.samples[:4]):
                log.warning(worry)
                proof.setdefault("warnings", []).append(worry)
            self.prove(child, "fp32")
            if job.precision == "int8":
                scales = _int8.calibrate(layers, child, job.calibration())
        if job.precision == "fp16":
            with self.stage.load(*_ncnn.serialise(_ncnn.to_fp16(_ncnn.with_weights(layers, weights))), "fp16") as child:
                self.prove(child, "fp16")
        elif job.precision == "int8":
            self.quantise(_ncnn.with_weights(layers, weights), scales)
        return self.stage.folder, self.onnx

    def same_shaped(self, samples: Iterable[Arrays]) -> Iterable[Arrays]:
        first = None
        for sample in samples:
            shapes = [array.shape for array in sample]
            if shapes != (first := first or shapes):
                raise UsageError(
                    "the samples differ in shape, but a deployed model has one; resize them in the dataset"
                )
            yield sample

    def compare(self, stage: str, forward: Any, samples: Iterable[Arrays], answers: bool = False) -> Comparison:
        comparison = Comparison(stage, self.reference, self.job.agreement if answers else None)
        for sample in self.same_shaped(samples):
            comparison.add(forward(sample), self.reference.run(sample))
        return comparison

    def compare_exactly(self, stage: str, forward: Any) -> Comparison:
        """A conversion in fp32 must be right for the first samples, and for the proof's own inputs."""
        comparison = self.compare(stage, forward, self.samples)
        comparison.require_each(LIMITS["fp32"])
        self.compare(f"{stage}, on varied inputs", forward, self.own).require_each(LIMITS["fp32"])
        return comparison

    def note_metric(self) -> None:
        metric, notes = self.job.test.metric, self.proof["notes"]
        if metric and math.isfinite(metric.reference):
            self.proof["stages"][0]["metric"] = metric.reference
            self.proof["metric"] = {"name": metric.name, "samples": metric.samples, "allowed_loss": metric.allowed}
            self.proof["metric"] |= {"pytorch": metric.reference, "proves": metric.proves}
        deciding = "the outputs and the answers" if self.job.agreement else "the outputs"
        if metric is None:
            notes.append(f"No metric is named, so {deciding} decide.")
        elif not metric.proves:
            chance = f", and ignoring the input gives {metric.chance:.4f}" * math.isfinite(metric.chance)
            reason = f"{self.reference.name}'s own {metric.name} is {metric.reference:.4f}{chance}"
            notes.append(f"The metric proved nothing on {metric.samples} samples: {reason}. So {deciding} decide.")

    def convert(self) -> tuple[str, bytes]:
        """The fp32 model from the first route that gives the reference's outputs."""
        for route in (route for route in self.reference.routes if "onnx" in route or not self.onnx2ncnn):
            try:
                model = self.try_route(route)
            except Refusal as refusal:
                log.info(f"The {route} route failed. {refusal}")
                self.proof["routes"].append({"route": route, "passed": False, "reason": str(refusal)})
                continue
            self.proof["routes"].append({"route": route, "passed": True})
            self.proof |= {"route": route, "converter": "onnx2ncnn" if self.onnx2ncnn else "pnnx"}
            if self.onnx is None:
                self.proof["notes"].append("No ONNX export was right, so there is no ONNX file.")
            return model
        raise Refusal("\n".join(f"  {entry['route']}: {entry['reason']}" for entry in self.proof["routes"]))

    def try_route(self, route: str) -> tuple[str, bytes]:
        (self.scratch / route).mkdir()
        source = self.reference.write(route, self.scratch / route)
        if source.suffix != ".onnx":
            return self.try_source(source)
        comparison = self.compare_exactly("onnxruntime", _routes.onnx_runner(source))
        if self.onnx is None:
            self.onnx, self.proof["onnx"] = source, _routes.summarise(source)
            self.add_stage(comparison, bytes=source.stat().st_size)
            operators = ", ".join(f"{count} {name}" for name, count in self.proof["onnx"]["operators"].items())
            log.info(f"The ONNX graph (opset {self.proof['onnx']['opset']}) has {operators}")
        try:
            return self.try_source(source)
        except Refusal:
            if (plainer := rewritten(source)) is None:
                raise
        return self.try_source(plainer)

    def try_source(self, source: Path) -> tuple[str, bytes]:
        param_file, weights_file = _routes.convert(source, self.samples[0], self.onnx2ncnn)
        param, weights = param_file.read_text("utf-8", errors="replace"), weights_file.read_bytes()
        layers = _ncnn.parse_param(param)
        with self.stage.load(param, weights) as child:
            try:
                self.compare_exactly("ncnn", child.forward)
            except Refusal as refusal:
                where = first_wrong_layer(self.onnx, layers, child, (self.own or self.samples)[0]) if self.onnx else ""
                raise Refusal(f"{refusal}.{where or remedy(str(refusal))}") from None
        return param, weights

    def add_stage(self, comparison: Comparison, **figures: float) -> None:
        errors = comparison.errors()
        stage = {"name": comparison.stage, "error": max(errors.values()), "outputs": errors, **figures}
        stage |= {"agreement": comparison.agreement()} if comparison.agreements else {}
        self.proof["stages"] = [*(other for other in self.proof["stages"] if other["name"] != stage["name"]), stage]

    def prove(self, child: Child, precision: str) -> None:
        """Hold a model to every limit on the test split. The one in the job's precision completes the bundle."""
        final, test = precision == self.job.precision, self.job.test
        comparison = self.compare(f"ncnn {precision}", child.forward, test.samples(-1), answers=True)
        value = test.metric.score(child) if test.metric and final else math.nan
        figures = {"latency_ms": child.latency(self.samples[0]), "bytes": self.stage.size()}
        self.add_stage(comparison, **figures, **({"metric": value} if math.isfinite(value) else {}))
        self.proof["samples"] = len(comparison)
        if not final:
            return comparison.require_each(LIMITS[precision])
        self.require(comparison, test, value)
        if "metric" in self.proof and math.isfinite(value):
            self.proof["metric"]["ncnn"] = value
        self.stage.finish(child.forward(self.samples[0]))
        self.proof["passed"] = True
        return None

    def require(self, comparison: Comparison, evidence: Evidence, value: float) -> None:
        """The limits of the job's precision: on the metric, on each output, and on the answers."""
        precision, metric = self.job.precision, evidence.metric if evidence.metric and evidence.metric.proves else None
        if precision == "fp32":
            comparison.require_each(LIMITS[precision])
        if metric and not metric.loss(value) <= metric.allowed + 1e-12:
            raise Refusal(
                f"{comparison.stage}: {metric.name} is {value:.4g} against {self.reference.name}'s "
                f"{metric.reference:.4g} on {metric.samples} samples, and only {metric.allowed:.2g} may be lost "
                f"(PIPELINE.DEPLOY.MAX_LOSS.{precision.upper()})"
            )
        for number, (name, error) in enumerate(comparison.errors().items()):
            watched = error > LIMITS[precision] and metric is not None and metric.watches(number)
            comparison.require(name, error, (WATCHED_LIMITS if watched else LIMITS)[precision])
        if comparison.agreements and comparison.agreement() < self.job.least_agreement:
            raise Refusal(
                f"{comparison.stage}: only {comparison.agreement():.1%} of the answers for {len(comparison)} samples "
                f"agree with {self.reference.name}'s, and {self.job.least_agreement:.0%} must "
                f"(PIPELINE.DEPLOY.MIN_AGREEMENT.{precision.upper()})"
            )

    def quantise(self, layers: list[_ncnn.Layer], scales: dict[str, float]) -> None:
        """int8, with ever more of the most sensitive layers in floating point until every limit holds."""
        if not scales:
            raise Refusal("ncnn int8: the model has no convolution or linear layer to quantise")
        validation = self.job.validation() if self.job.validation else None
        ranked, kept = list(scales), 0
        while refusal := self.try_int8(_int8.quantise(layers, scales, ranked[kept:]), validation):
            if not kept:
                log.info(f"{refusal}. Looking for the most sensitive layers.")
                samples = list((validation or self.job.test).samples(8))
                ranked.sort(key=lambda name: -self.damage(_int8.quantise(layers, scales, [name]), samples))
            kept += 1 + kept // 3
            if kept >= len(ranked):
                raise Refusal(f"{refusal}, even with all but the least sensitive layers in floating point")
        (self.stage.folder / f"{self.job.name}.table").write_text(
            _int8.calibration_table(layers, scales, ranked[kept:])
        )
        self.proof["float_layers"] = ranked[:kept]
        floats = f"; kept in floating point: {', '.join(ranked[:kept])}" if kept else ""
        self.proof["notes"].append(f"{len(ranked) - kept} of {len(ranked)} layers are in int8{floats}.")
        fp32, int8 = (stage["latency_ms"] for stage in self.proof["stages"][-2:])
        if fp32 < WORTHWHILE * int8:
            gain = f"{'no' if fp32 <= int8 else 'little'} quicker on this machine: {fp32 / int8:.2f} times fp32's speed"
            self.proof["notes"].append(f"int8 is smaller, but {gain}.")

    def try_int8(self, layers: list[_ncnn.Layer], validation: Evidence | None) -> Refusal | None:
        with self.stage.load(*_ncnn.serialise(layers), "int8") as child:
            try:
                if validation:
                    comparison = self.compare("ncnn int8, in validation", child.forward, validation.samples(-1), True)
                    self.require(comparison, validation, validation.metric.score(child) if validation.metric else 0.0)
                self.prove(child, "int8")
            except Refusal as refusal:
                return refusal
        return None

    def damage(self, layers: list[_ncnn.Layer], samples: list[Arrays]) -> float:
        with self.stage.load(*_ncnn.serialise(layers), "int8") as child:
            try:
                comparison = self.compare("ncnn int8", child.forward, samples, answers=True)
            except Refusal:
                return math.inf
        # Beside boxes in pixels, an error in the scores hardly shows in a table's own.
        return sum(comparison.errors().values()) + (1 - comparison.agreement() if comparison.agreements else 0)
