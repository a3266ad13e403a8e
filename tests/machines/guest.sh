#!/usr/bin/env bash
# What the machine does at each boot. systemd.sh reads the last line, and cuts the power.
set -euo pipefail
trap 'journalctl -b -u "csac-*" --no-pager -o short-monotonic; echo "VERDICT failed"' EXIT
. /src/tests/machines/page.sh

alarms() { /opt/csac-gateway/bin/python /src/tests/machines/alarms.py "$@"; }
has() { [ "$(systemctl show --value -p "$2" "$1")" = "$3" ]; }
await() { until "$@"; do sleep 2; done; } # systemd.sh has the time limit
journal() { journalctl -b -u "$1" --no-pager -o short-monotonic; }

first_boot() {
    follow "Start a gateway"
    follow "Start a receiver"
    follow "Admit a site"
    systemctl reload csac-gateway
    alarms send first 20
    alarms expect first 20
    has csac-gateway NRestarts 0
    has csac-receiver NRestarts 0

    # The operator's files are old by the time of a real cut. Nothing syncs the alarms for them.
    touch /var/lib/was-cut
    sync
    journal 'csac-*'
    alarms send queued 1000 # with no consumer
}

second_boot() {
    alarms expect queued 1000

    follow "Retraining on a schedule"
    mkdir /run/systemd/system/csac-retrain.timer.d
    printf '[Timer]\nOnActiveSec=1\nAccuracySec=1\nRandomizedDelaySec=0\n' \
        > /run/systemd/system/csac-retrain.timer.d/now.conf
    systemctl daemon-reload
    systemctl restart csac-retrain.timer
    await eval '! has csac-retrain ExecMainExitTimestampMonotonic 0'
    has csac-retrain Result success
    has csac-gateway NRestarts 0
    has csac-receiver NRestarts 0

    alarms send kept 20
    before=$(systemctl show --value -p MainPID csac-gateway)
    follow "Upgrade"
    if has csac-gateway MainPID "$before"; then return 1; fi
    alarms expect kept 20

    echo "== The watchdog, at $SECONDS s"
    systemctl kill --kill-whom=main --signal=STOP csac-gateway
    await eval 'journal csac-gateway | grep "Watchdog timeout"'
    await has csac-gateway NRestarts 1
    alarms send last 20
    alarms expect last 20

    echo "== A cold start, at $SECONDS s"
    rm -r /opt/csac-gateway/lib/python*/site-packages/gateway/__pycache__/kernels
    mkdir /run/systemd/system/csac-gateway.service.d
    printf '[Service]\nTimeoutStartSec=60\n' > /run/systemd/system/csac-gateway.service.d/short.conf
    systemctl daemon-reload
    before=$SECONDS
    systemctl restart csac-gateway
    ((SECONDS - before > 60)) # or it has shown nothing
    alarms send cold 20
    alarms expect cold 20
    journal 'csac-*'
}

if [ -e /var/lib/was-cut ]; then second_boot; else first_boot; fi
trap - EXIT
echo "VERDICT passed"
