"""Learns how much to release into a measured link."""
