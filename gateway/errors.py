"""Failures that are reported to the user as a message, without a traceback."""


class GatewayError(Exception):
    """Something failed or was refused."""

    exit_status = 1


class ConfigError(GatewayError):
    """A configuration, or a file that it names, cannot be used."""

    exit_status = 2


class PolicyError(GatewayError):
    """A policy cannot be loaded, does not fit the site, or failed to answer."""
