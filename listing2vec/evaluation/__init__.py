"""Held-out metrics, baselines, the gate and the report."""
