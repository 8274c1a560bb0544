"""The serve command: the bundle's service, with any model that `load` opens."""

import argparse
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.engine.model import Model
from pipeline.errors import UsageError
from pipeline.exporting.proof.service_files import service_page
from pipeline.results.checkpoint import PRETRAINED_DESCRIPTION, PRETRAINED_DETECTOR, find_default_weights
from pipeline.results.names import BUNDLE_DIRS, DEPLOY, PROOF, for_target
from pipeline.run.flags import parse_class_map
from pipeline.runtime import model as runtime
from pipeline.runtime.manifest import BundleError
from pipeline.runtime.service.run import run_service
from pipeline.runtime.service.secret_addresses import hide_addresses
from pipeline.runtime.service.served_model import ServedModel, serve_bundle
from pipeline.tasks.registry import TASKS


def serve(args: argparse.Namespace, load: Callable[..., Model]) -> None:
    """Serve until a signal comes. `load` is `pipeline.load`."""
    hide_addresses(source=args.source, mqtt=args.mqtt, webhook=args.webhook)
    try:
        run_service(_open_model(args, load), args, service_page())
    except BundleError as error:
        raise UsageError(str(error)) from None


def _open_model(args: argparse.Namespace, load: Callable[..., Model]) -> ServedModel:
    """Open a run's bundle if it has one, since that is what a device would run, and else its weights."""
    given = Path(args.weights or args.output or "results").expanduser()
    if args.output and not args.weights and not given.is_dir():
        raise UsageError(f"there is no {given}")
    places = [given, *(given / name for name in BUNDLE_DIRS if name != for_target(DEPLOY, "web"))]
    bundle = next((place for place in places if (place / PROOF).is_file()), None)
    class_map = [f"DATA.CLASS_MAP={json.dumps(parse_class_map(args.classes))}"] if args.classes else []
    opts = [*(args.opts or ()), *class_map]
    if bundle and not (opts or args.cuda):
        print(f"Serving {bundle}")
        return serve_bundle(runtime.Model(bundle))
    weights = args.weights or find_default_weights(given)
    model = load(weights, opts=opts or None, cuda=args.cuda)
    print(f"Serving {PRETRAINED_DESCRIPTION if weights == PRETRAINED_DETECTOR else weights}")
    has_boxes = TASKS[model.task].has_boxes if model.task in TASKS else None

    def predict(bgr: np.ndarray, threshold: float | None) -> Mapping[str, Any]:
        return model(bgr[..., ::-1], threshold=threshold)

    return ServedModel(predict, model.classes, model.points, model.thresholds, has_boxes)
