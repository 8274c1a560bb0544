"""Moved to record.py."""

from pipeline.exporting.proof.record import proof_table, targets_table

__all__ = ["proof_table", "targets_table"]
