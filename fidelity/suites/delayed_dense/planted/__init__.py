"""Layers with a known defect, and correct layers written in other ways, for `fidelity selftest`."""
