"""Commands that prepare a site."""

import time
from pathlib import Path
from typing import Annotated

import typer

from gateway.commands.arguments import ConfigFile
from gateway.config.locations import is_receivers, read_toml


def init(
    file: Annotated[
        Path | None, typer.Argument(help="Where to write it: gateway.toml, or station.toml.")
    ] = None,
    mqtt: Annotated[
        bool,
        typer.Option("--mqtt", help="Replace an MQTT bridge: also write centre.toml, and keys."),
    ] = False,
) -> None:
    """Write a commented configuration to start from."""
    from gateway.commands.starters import write_mqtt_pair, write_template

    if not mqtt:
        write_template("template.toml", file := file or Path("gateway.toml"))
        print(f"Wrote {file}. Edit it, then run `csac-gateway check {file}`.")
        return
    station, centre = write_mqtt_pair(file or Path("station.toml"))
    print(
        f"Wrote {station}, {centre} and their keys. Edit them, then move:",
        f"  to the station: {station.name}, station.key_secret and centre.key",
        f"  to the centre:  {centre.name}, centre.key_secret and sites/",
        f"There, run `csac-gateway run {station.name}` and `csac-gateway receive {centre.name}`.",
        "docs/mqtt.md has the brokers' own settings.",
        sep="\n",
    )


def keygen(
    name: Annotated[Path, typer.Argument(help="The files' name, without an ending.")],
) -> None:
    """Make a CURVE key pair: NAME.key to hand out, and NAME.key_secret to keep."""
    from gateway.ports.keys import write_pair

    public, secret = write_pair(name)
    print(f"Wrote {public}, to hand out, and {secret}, to keep.")


def check(
    config: ConfigFile,
    policy: Annotated[
        str | None, typer.Option(help="Check this policy in place of the configured one.")
    ] = None,
) -> None:
    """Validate a configuration and its policy, and say what they promise."""
    from gateway.config import Config, load_config
    from gateway.config.receiver import load_receiver_config

    site = load_receiver_config(config) if is_receivers(read_toml(config)) else load_config(config)

    from gateway.daemon.preflight import check_gateway, check_receiver

    facts, warnings = (
        check_gateway(site, policy) if isinstance(site, Config) else check_receiver(site)
    )
    print(f"{config} is valid.", *facts, *(f"warning: {each}" for each in warnings), sep="\n")


def compile() -> None:
    """Build every kernel now, so that no start has to. Run it after each install or upgrade."""
    started = time.monotonic()
    from gateway.daemon.kernels import build_all

    work = build_all()
    done = f"Compiled {work.compiled} kernels" if work.compiled else "Nothing to compile"
    places = " and ".join(map(str, sorted(work.folders)))
    print(f"{done}, in {time.monotonic() - started:.1f} s. The cache is in {places}.")
    if not work.is_installed:
        print(
            "warning: that is outside the install, so a service will use it only if it has the "
            "same NUMBA_CACHE_DIR, or with none set, the same user"
        )
