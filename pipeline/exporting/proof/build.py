"""From a model to a proven bundle: convert, prove, reduce the precision, and prove again."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.errors import UsageError
from pipeline.exporting.onnx.running import onnx_runner, summarise
from pipeline.exporting.proof.child import Child
from pipeline.exporting.proof.compare import Comparison, varied_inputs
from pipeline.exporting.proof.job import Job, Refusal
from pipeline.exporting.proof.limits import LIMITS, require_limits
from pipeline.exporting.proof.sensitivity import spare_sensitive_layers
from pipeline.exporting.proof.stage import Stage
from pipeline.exporting.proof.target import Network, Quantiser, Target
from pipeline.log import log
from pipeline.runtime.latency import SLOWER, WORTHWHILE
from pipeline.types import Arrays

ROUTE_SAMPLES = 16  # a route is chosen on these; the proof then runs on all
WARNING_SAMPLES, DAMAGE_SAMPLES = 4, 8
Forward = Callable[[Arrays], Arrays]


class Build:
    """`proof` is what verification.json is to hold, as far as the build has come."""

    def __init__(self, job: Job, target: Target, scratch: Path) -> None:
        self.job, self.target, self.scratch = job, target, scratch
        self.reference, self.runtime = job.reference, target.backend.name
        self.onnx: Path | None = None  # the first export that was right
        self.samples = list(_same_shaped(job.test.samples(ROUTE_SAMPLES)))
        self.varied: list[Arrays] = []  # inputs of the proof's own
        self.stage = Stage(job, target, self.samples[0], scratch / "bundle")
        self.proof: dict[str, Any] = {"passed": False, "runtime": self.runtime, "precision": job.precision}
        self.proof |= {"weights": "", **job.about}
        self.proof.update(samples=len(self.samples), routes=[], stages=[{"name": self.reference.name}], notes=[])

    def run(self) -> Path:
        """Returns the bundle's folder."""
        job = self.job
        self.examine_reference()
        network = self.convert()
        with self.stage.load(network) as child:
            if job.check_links:
                self.proof["links"] = job.check_links(child)
            for warning in self.target.warnings(network, child, self.samples[:WARNING_SAMPLES]):
                log.warning(warning)
                self.proof.setdefault("warnings", []).append(warning)
            self.prove(network, child)
            if job.precision == "int8":
                quantiser = self.target.calibrate(network, child, job.calibration())
        if job.precision == "fp16":
            network = self.target.to_fp16(network)
            with self.stage.load(network) as child:
                self.prove(network, child)
        elif job.precision == "int8":
            self.prove_int8(quantiser)
        if job.precision != "fp32":
            self.note_speed()
        self.replay_ports()
        self.proof["passed"] = True
        return self.stage.folder

    def compare(self, stage: str, forward: Forward, samples: Iterable[Arrays], answers: bool = False) -> Comparison:
        comparison = Comparison(stage, self.reference, self.job.agreement if answers else None, self.job.aligned)
        for sample in _same_shaped(samples):
            comparison.add(forward(sample), self.reference.run(sample))
        return comparison

    def add_stage(self, comparison: Comparison, **figures: float) -> None:
        """Adds a row to the proof's table, in place of any earlier one of that name."""
        errors = comparison.errors()
        stage = {"name": comparison.stage, "error": max(errors.values()), "outputs": errors, **figures}
        if comparison.agreements:
            stage["agreement"] = comparison.agreement()
        others = [other for other in self.proof["stages"] if other["name"] != comparison.stage]
        self.proof["stages"] = [*others, stage]

    # The model as it was trained.

    def examine_reference(self) -> None:
        self.compare(self.reference.name, self.reference.run, self.samples)  # refuses outputs that aren't finite
        self.varied = varied_inputs(self.samples, self.reference)
        self.reference.examine(self.samples + self.varied)
        self.proof["own_inputs"] = len(self.varied)
        self.note_metric()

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
            reason = f"{self.reference.name}'s own {metric.name} is {metric.reference:.4f}"
            if math.isfinite(metric.chance):
                reason += f", and ignoring the input gives {metric.chance:.4f}"
            notes.append(f"The metric proved nothing on {metric.samples} samples: {reason}. So {deciding} decide.")

    # Converting it.

    def convert(self) -> Network:
        """The fp32 model from the first route that gives the reference's outputs."""
        routes = self.proof["routes"]
        usable = [route for route in self.reference.routes if route in self.target.routes]
        if not usable:
            raise Refusal(f"{self.target.converter} can't convert {self.reference.name}; it needs the PyTorch module")
        for route in usable:
            try:
                network = self.try_route(route)
            except Refusal as refusal:
                log.info(f"The {route} route failed. {refusal}")
                routes.append({"route": route, "passed": False, "reason": str(refusal)})
                continue
            routes.append({"route": route, "passed": True})
            self.proof |= {"route": route, "converter": self.target.converter}
            if self.onnx is None and len(routes) > 1:
                self.proof["notes"].append("No ONNX export was right, so there is no ONNX file.")
            return network
        raise Refusal("\n".join(f"  {entry['route']}: {entry['reason']}" for entry in routes))

    def try_route(self, route: str) -> Network:
        (self.scratch / route).mkdir()
        exported = self.reference.write(route, self.scratch / route)
        if exported.suffix == ".onnx":
            self.prove_onnx(exported)
        refusals = []
        for source in self.target.sources(exported):
            try:
                return self.try_source(source)
            except Refusal as refusal:
                refusals.append(refusal)
        raise refusals[-1]

    def prove_onnx(self, file: Path) -> None:
        comparison = self.compare_exactly("onnxruntime", onnx_runner(file))
        if self.onnx is None:
            self.onnx = file
            self.add_stage(comparison, bytes=file.stat().st_size)
            graph = self.proof["onnx"] = summarise(file)
            operators = ", ".join(f"{count} {name}" for name, count in graph["operators"].items())
            log.info(f"The ONNX graph (opset {graph['opset']}) has {operators}")

    def try_source(self, source: Path) -> Network:
        network = self.target.convert(source, self.samples[0])
        with self.stage.load(network) as child:
            try:
                self.compare_exactly(self.runtime, child.forward)
            except Refusal as refusal:
                cause = self.target.explain(str(refusal), network, child, self.onnx, (self.varied or self.samples)[0])
                raise Refusal(f"{refusal}.{cause}") from None
        return network

    def compare_exactly(self, stage: str, forward: Forward) -> Comparison:
        """A conversion in fp32 must be right for the first samples, and for the proof's own inputs."""
        comparison = self.compare(stage, forward, self.samples)
        comparison.require_each(LIMITS["fp32"])
        self.compare(f"{stage}, on varied inputs", forward, self.varied).require_each(LIMITS["fp32"])
        return comparison

    # Proving it.

    def prove(self, network: Network, child: Child) -> None:
        """Holds a model to every limit on the test split. The one in the job's precision completes the bundle."""
        test = self.job.test
        is_final = network.precision == self.job.precision
        comparison = self.compare(f"{self.runtime} {network.precision}", child.forward, test.samples(-1), answers=True)
        value = test.metric.score(child) if test.metric and is_final else math.nan
        figures = {"latency_ms": child.latency(self.samples[0]), "bytes": network.size}
        if math.isfinite(value):
            figures["metric"] = value
        self.add_stage(comparison, **figures)
        self.proof["samples"] = len(comparison)
        if not is_final:
            comparison.require_each(LIMITS[network.precision])
            return
        require_limits(self.job, comparison, test.metric, value)
        if "metric" in self.proof and math.isfinite(value):
            self.proof["metric"][self.runtime] = value
        self.finish(network, child)

    def prove_int8(self, quantiser: Quantiser) -> None:
        """Every limit must hold in validation, which picks the layers to spare, and then on the test split."""
        if not quantiser.layers:
            raise Refusal(f"{self.runtime} int8: the model has no convolution or linear layer to quantise")
        validation = self.job.validation() if self.job.validation else None
        few_samples = cache(lambda: list((validation or self.job.test).samples(DAMAGE_SAMPLES)))

        def prove(network: Network) -> None:
            with self.stage.load(network) as child:
                if validation:
                    stage = f"{self.runtime} int8, in validation"
                    comparison = self.compare(stage, child.forward, validation.samples(-1), answers=True)
                    value = validation.metric.score(child) if validation.metric else 0.0
                    require_limits(self.job, comparison, validation.metric, value)
                self.prove(network, child)

        spared = spare_sensitive_layers(quantiser, prove, lambda network: self.damage(network, few_samples()))
        self.note_int8(spared, len(quantiser.layers))

    def damage(self, network: Network, samples: list[Arrays]) -> float:
        with self.stage.load(network) as child:
            try:
                comparison = self.compare(f"{self.runtime} int8", child.forward, samples, answers=True)
            except Refusal:
                return math.inf
        # Beside boxes in pixels, an error in the scores hardly shows in a table's own.
        disagreement = 1 - comparison.agreement() if comparison.agreements else 0
        return sum(comparison.errors().values()) + disagreement

    def note_int8(self, spared: list[str], total: int) -> None:
        notes = self.proof["notes"]
        self.proof["float_layers"] = spared
        floats = f"; kept in floating point: {', '.join(spared)}" if spared else ""
        notes.append(f"{total - len(spared)} of {total} layers are in int8{floats}.")

    def note_speed(self) -> None:
        """fp16 is chosen for its size, so there only a loss is worth a word."""
        precision = self.job.precision
        fp32, reduced = (stage["latency_ms"] for stage in self.proof["stages"][-2:])
        speed = fp32 / reduced
        is_slower = self.proof["slower_than_fp32"] = speed < SLOWER
        if is_slower or (precision == "int8" and speed < WORTHWHILE):
            gain = "no" if speed <= 1 else "little"
            note = f"{precision} is smaller, but {gain} quicker on this machine: {speed:.2f} times fp32's speed"
            self.proof["notes"].append(note + (", so it is slower here." if is_slower else "."))

    # The test vectors.

    def finish(self, network: Network, child: Child) -> None:
        has_cases = self.stage.finish(network, child)
        if fault := child.replay():
            raise Refusal(f"the bundle fails its own test vectors: {fault}")
        self.proof["languages"] = ["python"] if has_cases else []

    def replay_ports(self) -> None:
        if not self.proof["languages"]:  # the bundle has neither preprocessing nor decoding
            return
        for language, why_not in self.target.replay_ports(self.stage.folder).items():
            if why_not:
                self.proof["notes"].append(f"The test vectors were not replayed in {language}, since {why_not}.")
            else:
                self.proof["languages"].append(language)
        self.proof["notes"].append(f"The test vectors passed in {' and '.join(self.proof['languages'])}.")


def _same_shaped(samples: Iterable[Arrays]) -> Iterator[Arrays]:
    first = None
    for sample in samples:
        shapes = [array.shape for array in sample]
        first = first or shapes
        if shapes != first:
            raise UsageError("the samples differ in shape, but a deployed model has one; resize them in the dataset")
        yield sample
