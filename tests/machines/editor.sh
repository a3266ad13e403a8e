#!/bin/sh
# Stands in for the operator at `sudoedit`, which passes a copy named like gatewayXXXX.toml.
for copy; do :; done
case ${copy##*/} in
gateway*) cat "${0%/*}/gateway.toml" ;;
receiver*) cat "${0%/*}/receiver.toml" ;;
esac > "$copy"
