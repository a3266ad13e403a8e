"""Commands that prepare a site."""

import json
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from gateway.commands.arguments import ConfigFile
from gateway.config.locations import is_receivers, read_toml, state_dir
from gateway.errors import GatewayError


def init(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("gateway.toml"),
) -> None:
    """Write a commented configuration to start from."""
    template = (resources.files("gateway") / "config/template.toml").read_text()
    folder = json.dumps(str(state_dir(file, None)), ensure_ascii=False)  # a TOML string too
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(template.replace('"STATE_DIR"', folder))
    except FileExistsError:
        raise GatewayError(f"{file} already exists; name another file, or remove it") from None
    except OSError as error:
        raise GatewayError(f"cannot write {file}: {error.strerror}") from None
    print(f"Wrote {file}. Edit it, then run `csac-gateway check {file}`.")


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
