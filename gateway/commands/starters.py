"""The files that `init` writes. None replaces one that is there."""

import json
import os
from importlib import resources
from pathlib import Path

from gateway.config.locations import state_dir
from gateway.errors import GatewayError


def write_template(name: str, file: Path) -> None:
    template = (resources.files("gateway") / "config" / name).read_text()
    folder = json.dumps(str(state_dir(file, None)), ensure_ascii=False)  # a TOML string too
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(template.replace('"STATE_DIR"', folder))
    except FileExistsError:
        raise GatewayError(f"{file} already exists; name another file, or remove it") from None
    except OSError as error:
        raise GatewayError(f"cannot write {file}: {error.strerror}") from None


def write_mqtt_pair(station: Path) -> tuple[Path, Path]:
    """A station's file and, beside it, the centre's and the keys that they name."""
    from gateway.ports.keys import write_pair

    folder = station.parent
    centre, sites = folder / "centre.toml", folder / "sites"
    keys = [
        folder / f"{end}.key{kind}" for end in ("station", "centre") for kind in ("", "_secret")
    ]
    if station == centre:
        raise GatewayError(f"{centre} is for the centre; give the station's file another name")
    if taken := next(filter(os.path.lexists, [station, centre, sites, *keys]), None):
        raise GatewayError(f"{taken} already exists; use another folder, or remove it")
    write_template("station.toml", station)
    write_template("centre.toml", centre)
    write_pair(folder / "centre")
    public, _ = write_pair(folder / "station")
    sites.mkdir()
    public.rename(sites / public.name)
    return station, centre
