"""Learns and scores policies offline, against the same core that the daemon runs."""
