"""Commands that run a service."""

import logging

from gateway.commands.arguments import ConfigFile


def run(config: ConfigFile) -> None:
    """Run the gateway until it is stopped."""
    from gateway.config import load_config

    site = load_config(config)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gateway").setLevel(logging.INFO)

    from gateway.daemon import service

    service.run(site)
