#!/usr/bin/env bash
# Runs pytest, with these arguments, on the aarch64 wheels and Debian's arm64 Python.
# Needs root, debootstrap and qemu-user-static. Downloads and kernels are kept in .machines/arm.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD/.machines/arm

if [ ! -x "$root/usr/bin/python3" ]; then
    # Only unpacked: installing would need the host's kernel to be told how to run ARM programs.
    debootstrap --download-only --arch=arm64 --variant=minbase --include=python3,libstdc++6 \
        forky "$root.debs" "" trixie # the first Debian with Python 3.14, by its forerunner's script
    for each in "$root.debs"/var/cache/apt/archives/*.deb; do dpkg -x "$each" "$root"; done
    rm -r "$root.debs"
fi
if [ pyproject.toml -nt "$root/wheels" ]; then
    platforms=(--platform=manylinux2014_aarch64 --platform=manylinux_2_{17..28}_aarch64)
    rm -rf "$root/wheels"
    "${PYTHON:-python3.14}" -m pip install --quiet --target "$root/wheels" --only-binary :all: \
        "${platforms[@]}" . hypothesis onnx pytest pytest-timeout tomli-w
fi

# qemu looks for each file under $root first. onnxruntime crashes on reading an x86 host's cpuinfo.
mkdir -p "$root/proc"
for ((core = 0; core < $(nproc --all); core++)); do
    printf '%s\t: %s\n' processor "$core" Features "fp asimd aes pmull sha1 sha2 crc32 cpuid" \
        "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x0 "CPU part" 0xd08 "CPU revision" 3
    echo
done > "$root/proc/cpuinfo"

# The wrapper is also sys.executable, so that the processes that tests start are emulated too.
cat > "$root/python" <<WRAPPER
#!/bin/sh
export PYTHONHOME="$root/usr" PYTHONPATH="$PWD:$root/wheels"
exec qemu-aarch64-static -cpu cortex-a72 -L "$root" -0 "\$0" "$root/usr/bin/python3" "\$@"
WRAPPER
chmod +x "$root/python"
NUMBA_CACHE_DIR=$root/kernels exec "$root/python" -m pytest --timeout=3600 "$@"
