"""The uplink over emulated paths. `python -m benchmarks.uplink --help` lists the commands."""
