# Sourced in the machine, whose /src is a clone.

# Runs the commands that docs/deploying.md gives under a heading.
follow() {
    local commands
    commands=$(awk -v wanted="$1" '
        /^```/ { inside = /^```sh/; next }
        !inside && sub(/^#+ /, "") { heading = $0 }
        inside && heading == wanted' /src/docs/deploying.md)
    [ -n "$commands" ] || { echo "the page has no commands under \"$1\"" >&2; return 1; }
    echo "== $1, at $SECONDS s"
    (cd /src && SUDO_EDITOR=/src/tests/machines/editor.sh bash -ec "$commands")
}
