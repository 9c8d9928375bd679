#!/bin/bash
# Runs in the guest, as root. Reports on the second serial port, apart from the kernel's messages.
set -euo pipefail
# Without job control, a background job and all its children ignore SIGINT and SIGQUIT.
set -m

here=$(dirname "$0")
# Exports PORTA_TEST_* and sets the arguments.
# shellcheck source=/dev/null
source "$here/settings"

run_tests() {
    echo "Linux $(uname -r), booted in $(cut -d. -f1 /proc/uptime) s"

    if [[ $PORTA_TEST_NAMESPACES == no ]]; then
        sysctl --quiet --write user.max_user_namespaces=0
    fi

    # Without swap, a memory ceiling that left swap open would pass.
    fallocate --length 512M /swap
    chmod 600 /swap
    mkswap --quiet /swap
    swapon /swap

    if ! systemctl --quiet is-active "user@$PORTA_TEST_USER_MANAGER.service"; then
        systemctl status "user@$PORTA_TEST_USER_MANAGER.service"
    fi

    # On the root filesystem, each test can link them in place of copying them.
    install -D --target-directory="$PORTA_TEST_BIN" "$here"/porta*

    "$here/blackbox" "$@"
}

# The tests get a file: a process that they leak would hold a pipe open, and a terminal changes what porta does.
: >/run/tests.log
run_tests "$@" >>/run/tests.log 2>&1 &
tests=$!
exec >/dev/ttyS1
tail --lines=+1 --follow --sleep-interval=0.5 --pid=$tests /run/tests.log
status=0
wait $tests || status=$?
echo "guest finished with status $status"
# Setting a terminal's mode waits for its output to drain.
stty -echo <&1
