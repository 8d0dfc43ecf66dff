"""Exact values, and the scales that errors are measured on."""
