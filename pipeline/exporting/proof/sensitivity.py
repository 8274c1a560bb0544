"""Choosing which layers int8 spares."""

from collections.abc import Callable

from pipeline.exporting.proof.job import Refusal
from pipeline.exporting.proof.target import Network, Quantiser
from pipeline.log import log


def spare_sensitive_layers(
    quantiser: Quantiser, prove: Callable[[Network], None], damage: Callable[[Network], float]
) -> list[str]:
    """Keeps ever more layers in floating point until `prove` no longer refuses, and returns those layers.

    The first to be kept are those that do the most `damage` when they alone are quantised.
    """
    ranked = [name for name in quantiser.layers if name not in quantiser.spared]
    kept = 0
    while True:
        try:
            prove(quantiser.quantise(ranked[kept:]))
            return [*quantiser.spared, *ranked[:kept]]
        except Refusal as refusal:
            if not kept:
                log.info(f"{refusal}. Looking for the most sensitive layers.")
                ranked.sort(key=lambda name: -damage(quantiser.quantise([name])))
            kept += 1 + kept // 3
            if kept >= len(ranked):
                raise Refusal(f"{refusal}, even with all but the least sensitive layers in floating point") from None
