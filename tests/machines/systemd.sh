#!/usr/bin/env bash
# Follows docs/deploying.md under real systemd, in an emulated machine that has no network.
# Needs root on x86-64, python3.14, debootstrap and qemu-system-x86. Everything is kept in .machines.
# To skip the install, when only the units, the page or guest.sh have changed: systemd.sh boot
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$PWD/.machines root=$PWD/.machines/root
# In both places, so that kernels which the host compiled are valid in the machine.
processor=NUMBA_CPU_NAME=generic

clone() {
    rm -rf "$root/src"
    mkdir "$root/src"
    git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -C "$root/src"
}

# In a chroot, since pip and the compiler would take ten times as long in the machine.
install() {
    if [ ! -e "$work/debian/vmlinuz" ]; then
        debootstrap --variant=minbase \
            --include=systemd-sysv,udev,dbus,linux-image-cloud-amd64,python3-venv,sudo,ca-certificates \
            forky "$work/debian" "" trixie # the first with Python 3.14, by its forerunner's script
    fi
    "${PYTHON:-python3.14}" -m pip download --quiet --dest "$work/wheels" '.[train]' hatchling
    rm -rf "$root"
    cp -a "$work/debian" "$root"
    cp -al "$work/wheels" "$root/wheels"
    printf '[global]\nno-index = true\nfind-links = /wheels\n' > "$root/etc/pip.conf"
    echo 'Defaults env_keep += NUMBA_CPU_NAME' > "$root/etc/sudoers.d/processor"
    echo node > "$root/etc/hostname"
    echo '127.0.0.1 localhost node' > "$root/etc/hosts"
    clone
    unshare --net --uts --pid --fork --mount-proc="$root/proc" chroot "$root" \
        env -i PATH=/usr/sbin:/usr/bin "$processor" bash -ec '
            hostname node
            . /src/tests/machines/page.sh
            follow "Install"
            follow "Prepare the node"
            follow "Make keys"
            /opt/csac-gateway/bin/pip install --quiet "/src[train]"
            # For the kernels of the simulator, which the timer would compile on its first run.
            /opt/csac-gateway/bin/csac-train evaluate /src/tests/machines/gateway.toml --episodes 2'
    rm -r "$root/wheels"
}

# Runs the machine until guest.sh has a verdict, then kills it, which loses all that it has not synced.
power_on() {
    local verdict=
    coproc timeout --foreground 3600 qemu-system-x86_64 -nic none -cpu Nehalem -smp 2 -m 3G \
        -nodefaults -display none -serial stdio -no-reboot -pidfile "$work/qemu.pid" \
        -drive "file=$work/disk,format=raw,if=virtio" \
        -kernel "$root/vmlinuz" -initrd "$root/initrd.img" \
        -append "root=/dev/vda rw console=ttyS0 quiet panic=-1 TERM=dumb systemd.setenv=$processor"
    while IFS= read -r line; do
        echo "$line"
        [[ $line =~ VERDICT\ ([a-z]+) ]] && verdict=${BASH_REMATCH[1]} && break
    done <&"${COPROC[0]}"
    [ -z "$verdict" ] || kill -KILL "$(cat "$work/qemu.pid")"
    wait
    [ "$verdict" = passed ]
}

boot() {
    clone
    cat > "$root/etc/systemd/system/guest.service" <<UNIT
[Unit]
After=csac-gateway.service csac-receiver.service
[Service]
ExecStart=/src/tests/machines/guest.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
UNIT
    ln -sf ../guest.service "$root/etc/systemd/system/multi-user.target.wants/"
    ln -sf /dev/null "$root/etc/systemd/system/serial-getty@ttyS0.service"
    rm -f "$work/disk"
    mkfs.ext4 -q -d "$root" "$work/disk" 12G
    power_on
    echo "== The power was cut"
    power_on
}

[ "${1:-}" = boot ] || install
boot
