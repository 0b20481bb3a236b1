#!/bin/bash
# A node's first process, in systemd's place: runs containerd and the kubelet. kind's time limits
# bound the waits.
set -eu

mount --make-rshared /
mount -o remount,ro /sys
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

# The kubelet sets these, and they belong to the whole machine. Let it write to copies.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} \
    kernel/keys/root_max{keys,bytes}; do
    [[ -f /proc/sys/$setting ]] || continue
    copy=/run/${setting//\//.}
    cat "/proc/sys/$setting" >"$copy"
    mount --bind "$copy" "/proc/sys/$setting"
done

# Under cgroup v2, a group can hand controllers to its children only while it has no process.
if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
    mkdir -p /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    read -ra controllers </sys/fs/cgroup/cgroup.controllers
    echo "${controllers[@]/#/+}" >/sys/fs/cgroup/cgroup.subtree_control
fi

mkdir -p /etc/cni/net.d /etc/kubernetes/manifests /var/log
while :; do containerd >>/var/log/containerd.log 2>&1 || sleep 0.2; done &
until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.1; done
# kind waits only 30 seconds for this line of systemd's, so the imports come after it.
echo "Reached target Multi-User System."
# kind restarts containerd when it has patched its configuration, which may be at this moment.
images() { until ctr --namespace k8s.io images "$@"; do sleep 0.2; done; }
images import /kind/images/every-node.tar
if [[ $HOSTNAME == *-control-plane ]]; then
    images import /kind/images/control-plane.tar
fi
present=$(images list --quiet)
while read -r ours usual; do
    [[ $present != *"$ours"* ]] || images tag --force "$ours" "$usual"
done </kind/images/aliases
pod-network

# The kubelet ends at once until kubeadm has written all of its files.
flags=/var/lib/kubelet/kubeadm-flags.env
while sleep 0.5; do
    [[ -f $flags ]] || continue
    read -ra from_kubeadm <<<"$(cut -d '"' -f 2 "$flags")"
    kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
        --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf "${from_kubeadm[@]}" \
        --cgroup-driver cgroupfs --cgroup-root / --resolv-conf /run/pod-resolv.conf \
        --oom-score-adj 0 --feature-gates KubeletInUserNamespace=true \
        >>/var/log/kubelet.log 2>&1 || true
done
