"""After more training, no bundle of the older weights may stand beside the new ones as if it were theirs."""

from pipeline.config.choices import TARGETS
from pipeline.config.resolve import CLASS_MAP, overlay
from pipeline.engine.provenance import identify_weights
from pipeline.engine.weights import load_trained_model
from pipeline.errors import RunError, UsageError
from pipeline.exporting.destinations import Destination, run_destinations
from pipeline.exporting.proof.job import ProofError
from pipeline.exporting.proof.record import Proof
from pipeline.exporting.publish import settings_to_remake
from pipeline.log import log, logging_to
from pipeline.modes.deploy import BUNDLE_KEYS
from pipeline.report.page import write_report
from pipeline.results.names import PROOF, SUPERSEDED
from pipeline.results.records import are_same_weights
from pipeline.run.run import Run

# These would choose the older weights again, or start a program that a stored file names.
NEVER_REUSED = ("PIPELINE.TEST.TEST_EPOCH", "PIPELINE.DEPLOY.ONNX2NCNN")


def renew_bundles(run: Run) -> None:
    """Make the older bundles of the targets that training didn't deploy to anew, or else move them out of the way."""
    deploys = run.pipe.DEPLOY.AFTER_TRAIN
    others = [target for target in TARGETS if not (deploys and target in run.pipe.DEPLOY.TARGETS)]
    proofs = ((to, run.results.read_json(to.name(PROOF))) for to in run_destinations(run.results, others))
    if not (published := [(destination, proof) for destination, proof in proofs if proof]):
        return
    with logging_to(None, speak=False):
        trained = run.child(mode="deploy")
        weights = identify_weights(trained, load_trained_model(trained))
    for destination, proof in published:
        if "weights_digest" in proof and are_same_weights(proof, weights):
            continue
        if obstacle := (_remake(run, destination, proof) if deploys else "DEPLOY.AFTER_TRAIN is false"):
            _set_aside(destination, proof, obstacle)
    write_report(run)


def _remake(run: Run, destination: Destination, proof: Proof) -> str:
    """Deploy to that target with the settings that its bundle had. Return why that failed, or ''."""
    log.info(f"{destination.folder} holds older weights, so it is made anew, with its own settings.")
    stored = settings_to_remake(proof)
    settings = {
        key: stored[key] for key in stored if key.startswith((*BUNDLE_KEYS, CLASS_MAP, "PIPELINE.DATA.INPUT_SIZE"))
    }
    settings = {key: value for key, value in settings.items() if key not in NEVER_REUSED}
    child = run.child(mode="deploy")
    try:
        overlay(child.cfg, settings | {"PIPELINE.DEPLOY.TARGETS": [destination.target]}, child.written.schema)
        child.task.deploy()
    except ProofError:
        return f"the new model was refused; see {destination.refused_name}"
    except (UsageError, RunError) as error:
        return str(error)
    return ""


def _set_aside(destination: Destination, proof: Proof, reason: str) -> None:
    results, folder = destination.results, destination.results.root / destination.folder
    files = [destination.name(name) for name in (*proof.get("files", []), *proof.get("sources", []), PROOF)]
    if not all(results.owns(name) for name in files if (results.root / name).exists()):
        log.warning(f"{folder} holds older weights. It stays, since you have changed its files: deploy again elsewhere")
        return
    files += destination.onnx_names(destination.published_model())
    # By the ledger, which lists only names inside the folder.
    names = [name for name in results.files_under("") if name in files and results.owns(name)]
    results.clear(f"{SUPERSEDED}/{destination.folder}")
    results.write_all({f"{SUPERSEDED}/{name}": results.root / name for name in names})
    results.remove(names)
    log.warning(
        f"{folder} held older weights, and is now in {results.root / SUPERSEDED}. It was not made anew: {reason}"
    )
