#!/bin/sh
# Leads the control plane's process group, and ends it when its owner is gone.
# Usage: watchdog.sh LEASE SECONDS, with a pipe from the owner as standard input.
trap '' HUP INT TERM

# Nothing is ever written: this returns when the kernel closes the owner's end.
read -r _

# Runners need the API server to write their state. Without flock(1) they get no time.
flock --exclusive --timeout "$2" "$1" true

# etcd syncs every write before it answers, so nothing is lost.
kill -s KILL 0
