#!/bin/sh
# Runs CoreDNS 1.8 with the Corefile that kubeadm writes for 1.12. That one turns the cache off for
# the cluster's own names, which 1.8 can only do by having none.
# Usage: coredns -conf FILE
set -eu
# Nothing else in its pod can be written to.
sed '/^    cache .*{$/,/^    }$/d' "$2" >/dev/shm/Corefile
exec /usr/libexec/coredns -conf /dev/shm/Corefile
