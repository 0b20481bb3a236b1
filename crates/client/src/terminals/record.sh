#!/bin/sh
# Runs the command line $1, and copies what it prints to the container's terminal.
printf '\n[command] %s\n' "$1" >/dev/console || exit
if [ -t 0 ] && script -V 2>&1 | grep -q util-linux; then
    SHELL=/bin/sh exec script -qefc "$1" /dev/console
fi
exec 5>&1
code=$({ { { (eval "$1") 3>&- 4>&- 5>&-; echo "$?" >&4; } 2>&1 >&3 | tee /dev/console >&2; } 3>&1 | tee /dev/console >&5; } 4>&1)
exit "$code"
