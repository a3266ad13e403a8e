"""Scheduling as a constrained decision process, for CSAC and for any Gymnasium agent."""
