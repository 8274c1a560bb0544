"""The parts of the anomaly task's models."""
