#!/bin/bash
# In the place of kindnet, and of the DNS set-up in kind's own entrypoint.
set -eu
shopt -s inherit_errexit

# The node whose address ends in N owns the Nth part of each pod network, so routes need no daemon.
# Usage: route_pods FAMILY NETWORK, for a /16 of IPv4 or a /56 of IPv6. Prints this node's part.
# shellcheck disable=SC2059 # The formats differ by family.
route_pods() {
    local family=$1 network=$2 address part neighbour tables own
    address=$(address_of "$family")
    if [[ $family == 4 ]]; then
        part=${network%.0.0/16}.%d.0/24 neighbour=${address%.*}.%d tables=iptables
        own=${address##*.}
    else
        part=${network%::/56}:%x::/64 neighbour=${address%:*}:%x tables=ip6tables
        own=$((16#${address##*:}))
    fi
    for node in {2..254}; do
        ((node == own)) || printf "route replace $part via $neighbour\n" "$node" "$node"
    done | ip -batch -
    "$tables" -w -t nat -A POSTROUTING -s "$network" ! -d "$network" -j MASQUERADE
    printf "$part" "$own"
}

address_of() {
    ip "-$1" -oneline address show eth0 scope global | sed -E 's|.* inet6? ([^/]*)/.*|\1|;q'
}

# kind writes this file once the node is up.
until networks=$(grep -soP 'podSubnet: "?\K[^"]+' /kind/kubeadm.conf); do sleep 0.1; done
ranges='' routes=''
for network in ${networks//,/ }; do
    family=4 everywhere=0.0.0.0/0
    [[ $network != *:* ]] || family=6 everywhere=::/0
    range=$(route_pods "$family" "$network")
    ranges+=",[{\"subnet\": \"$range\"}]" routes+=",{\"dst\": \"$everywhere\"}"
done
cat >/etc/cni/net.d/pods.conflist <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {
  "type": "host-local", "ranges": [${ranges#,}], "routes": [${routes#,}]}}]}
JSON

# Pods get the engine's resolver, without the machine's search domains.
grep '^nameserver' /etc/resolv.conf >/run/pod-resolv.conf
# Docker's is on the node's loopback. CoreDNS would reach itself there, see a loop and exit.
grep -q 127.0.0.11 /run/pod-resolv.conf || exit 0
address=$(address_of 4)
echo "nameserver $address" >/run/pod-resolv.conf
echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
for protocol in tcp udp; do
    resolver=$(ss --no-header --listening --numeric "--$protocol" | grep -oP '127\.0\.0\.11:\d+')
    for chain in PREROUTING OUTPUT; do
        iptables -w -t nat -A "$chain" -d "$address" -p "$protocol" --dport 53 \
            -j DNAT --to "$resolver"
    done
done
