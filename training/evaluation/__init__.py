"""Scores policies on simulated traffic. Nothing here needs torch, onnx or gymnasium."""
