"""Choosing the layers that stay in floating point. The scales come from targets/<runtime>/int8_calibration.py."""

from collections.abc import Callable

from pipeline.exporting.proof.job import ProofError
from pipeline.exporting.proof.target import ConvertedModel, Quantiser
from pipeline.log import log


def choose_float_layers(
    quantiser: Quantiser, prove: Callable[[ConvertedModel], None], measure_error: Callable[[ConvertedModel], float]
) -> list[str]:
    """Keep ever more layers in floating point until `prove` no longer refuses, and return those layers.

    The first to be kept are those that give the largest error when they alone are quantised.
    """
    ranked = quantiser.default_layers()
    kept = 0
    while True:
        try:
            prove(quantiser.quantise(ranked[kept:]))
            return [*quantiser.float_layers, *ranked[:kept]]
        except ProofError as error:
            if not kept:
                log.info(f"{error}. Looking for the most sensitive layers.")
                ranked.sort(key=lambda name: -measure_error(quantiser.quantise([name])))
            kept += 1 + kept // 3
            if kept >= len(ranked):
                raise ProofError(f"{error}, even with all but the least sensitive layers in floating point") from None
