"""The order of stages, written once for the flow and for direct runs."""
