"""Where modes/latency.py finds the ladder, until it imports ladder.py itself."""

from pipeline.exporting.ladder import add_rungs, ladder_files, time_rungs

__all__ = ["add_rungs", "ladder_files", "time_rungs"]
