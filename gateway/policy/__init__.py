"""Policies: the rules, and learned actors in ONNX files."""
