"""MQTT, beside a Mosquitto bridge. `python -m benchmarks.mqtt --help` lists the commands."""
