"""From a model to a proven bundle: convert, prove, reduce the precision, prove again, and only then publish."""

import json
import math
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from pipeline import UsageError
from pipeline._export import Inputs, Job, Judge, Refusal
from pipeline._files import replacing, write_json
from pipeline._log import log

from . import _int8, _ncnn, _routes
from ._child import Child
from ._compare import compare, first_wrong_layer, fp16_worries, relative_error, remedy
from ._stage import Stage

# The most relative L2 error. For fp16 and int8 it decides only where no metric can.
LIMITS = {"fp32": 1e-4, "fp16": 1e-2, "int8": 5e-2}


def build(job: Job) -> dict[str, Any]:
    """Returns what verification.json holds. A refused model leaves the bundle's folder as it was."""
    failed = job.folder.with_name(f"{job.folder.name}_failed") / "verification.json"
    if job.name == "verification":
        raise UsageError("the manifest can't be named verification.json; choose another name")
    with tempfile.TemporaryDirectory() as scratch:
        build = Build(job, Path(scratch))
        try:
            build.run()
        except Refusal as refusal:
            write_json(failed, build.proof | {"reason": str(refusal)})
            raise Refusal(f"the model was refused, and {job.folder} is as it was (see {failed}).\n{refusal}") from None
        build.publish()
    failed.unlink(missing_ok=True)
    with suppress(OSError):
        failed.parent.rmdir()
    return build.proof


class Build:
    def __init__(self, job: Job, scratch: Path) -> None:
        self.job, self.scratch, self.onnx2ncnn = job, scratch, _routes.find_onnx2ncnn(job.onnx2ncnn)
        self.graph = _routes.Graph(job.model, job.samples[0])
        self.names = list(job.output_names or self.graph.output_names)
        if not len(self.names) == len(set(self.names)) == len(self.graph.output_names):
            raise UsageError(
                f"the model has {len(self.graph.output_names)} outputs, which need as many different names"
            )
        # ncnn's shapes are static, so a sample of another shape has no answer to compare.
        if any([t.shape for t in sample] != [t.shape for t in job.samples[0]] for sample in job.samples):
            raise UsageError("the samples differ in shape, but a deployed model has one; resize them in the dataset")
        self.wanted = [self.graph.run(sample) for sample in job.samples]
        self.stage = Stage(job, self.graph, scratch / "bundle")
        self.onnx: Path | None = None
        self.proof: dict[str, Any] = {"passed": False, "precision": job.precision, "weights": job.weights}
        self.proof |= {"samples": len(job.samples), "routes": [], "stages": [{"name": "PyTorch"}], "notes": []}

    def run(self) -> None:
        job, proof = self.job, self.proof
        compare("PyTorch", self.wanted, self.wanted, self.names, 0.0)  # refuses outputs that aren't finite
        self.note_metric(job.test)
        param, weights = self.convert()
        layers = _ncnn.parse_param(param)
        with self.stage.load(param, weights) as child:
            if job.check_links:
                proof["links"] = job.check_links(child)
            with suppress(Refusal):  # for fp32, weights of an unknown layout only go unexamined
                layers = _ncnn.with_weights(layers, weights)
            for worry in fp16_worries(layers, child, job.samples[:4]):
                log.warning(worry)
                proof.setdefault("warnings", []).append(worry)
            self.prove(child, "fp32", final=job.precision == "fp32")
            if job.precision == "int8":
                scales = _int8.calibrate(layers, child, job.calibration())
        if job.precision == "fp16":
            with self.stage.load(*_ncnn.serialise(_ncnn.to_fp16(_ncnn.with_weights(layers, weights))), "fp16") as child:
                self.prove(child, "fp16", final=True)
        elif job.precision == "int8":
            self.quantise(_ncnn.with_weights(layers, weights), scales)

    def note_metric(self, judge: Judge | None) -> None:
        if judge and math.isfinite(judge.reference):
            self.proof["stages"][0]["metric"] = judge.reference
            self.proof["metric"] = {"name": judge.name, "samples": judge.samples, "allowed_loss": judge.allowed}
            self.proof["metric"] |= {"pytorch": judge.reference, "proves": judge.proves}
        if judge is None:
            self.proof["notes"].append("No metric is named, so the outputs decide.")
        elif not judge.proves:
            reason = f"PyTorch's own {judge.name} is {judge.reference:.4f}"
            self.proof["notes"].append(f"The metric proved nothing, since {reason}; the outputs decide.")

    def convert(self) -> tuple[str, bytes]:
        """The fp32 model from the first route that gives PyTorch's outputs."""
        for route in _routes.ROUTES[:2] if self.onnx2ncnn else _routes.ROUTES:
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
        source, samples = _routes.write_source(route, self.graph, self.scratch / route), self.job.samples
        if source.suffix == ".onnx":
            found = _routes.run_onnx(source, [self.graph.arrays(sample) for sample in samples])
            errors = compare("onnxruntime", found, self.wanted, self.names, LIMITS["fp32"])
            if self.onnx is None:
                self.onnx, self.proof["onnx"] = source, _routes.summarise(source)
                self.add_stage("onnxruntime", errors, bytes=source.stat().st_size)
                operators = ", ".join(f"{count} {name}" for name, count in self.proof["onnx"]["operators"].items())
                log.info(f"The ONNX graph (opset {self.proof['onnx']['opset']}) has {operators}")
        param_file, weights_file = _routes.convert(source, self.graph, self.onnx2ncnn)
        param, weights = param_file.read_text("utf-8", errors="replace"), weights_file.read_bytes()
        layers = _ncnn.parse_param(param)
        with self.stage.load(param, weights) as child:
            try:
                compare("ncnn", list(map(child.forward, samples)), self.wanted, self.names, LIMITS["fp32"])
            except Refusal as refusal:
                where = first_wrong_layer(self.onnx, layers, child, samples[0]) if self.onnx else ""
                raise Refusal(f"{refusal}.{where or remedy(str(refusal))}") from None
        return param, weights

    def add_stage(self, name: str, errors: dict[str, float], **figures: float) -> None:
        others = [stage for stage in self.proof["stages"] if stage["name"] != name]
        self.proof["stages"] = [*others, {"name": name, "error": max(errors.values()), "outputs": errors, **figures}]

    def prove(self, child: Child, precision: str, final: bool) -> None:
        """Measure a model. The final one must pass, and then completes the bundle."""
        judge, name = self.job.test, f"ncnn {precision}"
        by_metric = judge is not None and judge.proves
        found = list(map(child.forward, self.job.samples))
        limit = math.inf if by_metric and precision != "fp32" else LIMITS[precision]
        errors = compare(name, found, self.wanted, self.names, limit)
        figures = {"latency_ms": child.latency(self.graph.sample), "bytes": self.stage.size()}
        value = judge.score(child) if judge and final else math.nan
        self.add_stage(name, errors, **figures, **({"metric": value} if math.isfinite(value) else {}))
        if not final:
            return
        if judge and by_metric and not judge.loss(value) <= judge.allowed + 1e-12:
            raise Refusal(
                f"{name}: {judge.name} is {value:.4f} against PyTorch's {judge.reference:.4f} "
                f"on {judge.samples} samples, and only {judge.allowed:.4f} may be lost "
                f"(PIPELINE.DEPLOY.MAX_LOSS.{precision.upper()})"
            )
        if "metric" in self.proof and math.isfinite(value):
            self.proof["metric"]["ncnn"] = value
        self.stage.finish(found[0])
        self.proof["passed"] = True

    def quantise(self, layers: list[_ncnn.Layer], scales: dict[str, float]) -> None:
        """int8, with ever more of the most sensitive layers in floating point until the loss is within the limit."""
        if not scales:
            raise Refusal("ncnn int8: the model has no convolution or linear layer to quantise")
        samples, judge = self.job.validation() if self.job.validation else (self.job.samples, None)
        wanted, ranked = [self.graph.run(sample) for sample in samples], list(scales)
        kept, last = 0, Refusal("ncnn int8: too much is lost on the validation data, even with one layer in int8")
        while kept < len(ranked):
            names = ranked[kept:]
            with self.stage.load(*_ncnn.serialise(_int8.quantise(layers, scales, names)), "int8") as child:
                try:
                    if self.holds(child, judge, samples, wanted):
                        self.prove(child, "int8", final=True)
                        break
                except Refusal as refusal:
                    last = refusal
            if not kept:
                log.info("int8 loses too much; looking for the most sensitive layers.")
                ranked.sort(
                    key=lambda name: -self.damage(_int8.quantise(layers, scales, [name]), samples[:8], wanted[:8])
                )
            kept += 1 + kept // 3
        else:
            raise last
        (self.stage.folder / f"{self.job.name}.table").write_text(_int8.calibration_table(layers, scales, names))
        self.proof["float_layers"] = ranked[:kept]
        floats = f"; kept in floating point: {', '.join(ranked[:kept])}" if kept else ""
        self.proof["notes"].append(f"{len(names)} of {len(ranked)} layers are in int8{floats}.")

    def holds(self, child: Child, judge: Judge | None, samples: list[Inputs], wanted: list[list[np.ndarray]]) -> bool:
        if judge and judge.proves:
            return judge.loss(judge.score(child)) <= judge.allowed + 1e-12
        return bool(compare("ncnn int8", list(map(child.forward, samples)), wanted, self.names, LIMITS["int8"]))

    def damage(self, layers: list[_ncnn.Layer], samples: list[Inputs], wanted: list[list[np.ndarray]]) -> float:
        with self.stage.load(*_ncnn.serialise(layers), "int8") as child:
            try:
                pairs = zip(map(child.forward, samples), wanted, strict=True)
                return float(np.nan_to_num(sum(sum(map(relative_error, *pair)) for pair in pairs), nan=math.inf))
            except Refusal:
                return math.inf

    def publish(self) -> None:
        """Replace the bundle's own files, each by renaming, and leave a user's files beside them alone."""
        folder, staged = self.job.folder, self.stage.folder
        files = {folder / path.relative_to(staged): path for path in sorted(staged.rglob("*")) if path.is_file()}
        files |= {self.job.onnx: self.onnx} if self.onnx else {}
        earlier = [self.job.onnx]
        with suppress(OSError, ValueError, KeyError, TypeError):
            earlier += [
                folder / Path(name).name for name in json.loads((folder / "verification.json").read_bytes())["files"]
            ]
        self.proof["files"] = [path.name for path in files if path.parent == folder]
        with ExitStack() as renames:  # all are written before the first is renamed
            for target, source in files.items():
                file = renames.enter_context(replacing(target, "wb"))
                file.write(source.read_bytes())
                file.flush()
        write_json(folder / "verification.json", self.proof)
        for path in set(earlier) - set(files):
            path.unlink(missing_ok=True)
