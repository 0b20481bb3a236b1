//! The shell's pod.

use kube::ResourceExt;
use nigari_api::access::GRANTED_BY;
use nigari_api::terminal::{CLUSTER_NAME, CONTAINER, Side, Terminal};
use serde_json::{Value, json};

use super::{ACCESS, Child, KUBECONFIG, TOKEN};
use crate::config::Policy;

/// Enough for root to install packages inside the container.
const FILE_CAPABILITIES: [&str; 8] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "NET_BIND_SERVICE", "SETGID", "SETUID"];
const UNPRIVILEGED_USER: u32 = 65532;
const PROJECTED_TOKEN_SECONDS: u32 = 3600;
/// An interactive shell ignores SIGTERM, and would stay usable for the whole period.
const GRACE_SECONDS: u32 = 1;

/// Whether the kubelet provides the token. Under a grant it must not: it would renew it past the end.
pub fn projects_token(terminal: &Terminal) -> bool {
    terminal.spec.projects_token() && !terminal.annotations().contains_key(GRANTED_BY)
}

/// The kubelet stops the pod after `seconds`, whether or not a manager runs.
pub fn pod(terminal: &Terminal, policy: &Policy, seconds: Option<i64>) -> Child {
    let (spec, wanted) = (&terminal.spec, &terminal.spec.host.pod);
    let shell = wanted.shell();
    let [privileged, host_pid, host_network] =
        [shell.privileged, wanted.host_pid, wanted.host_network].map(|flag| flag == Some(true));

    let token = match projects_token(terminal) {
        true => json!({ "name": "token", "projected": { "sources": [{
            "serviceAccountToken": { "path": "token", "expirationSeconds": PROJECTED_TOKEN_SECONDS },
        }] } }),
        false => json!({ "name": "token", "secret": { "secretName": spec.name(TOKEN) } }),
    };
    let items = json!([{ "key": "kubeconfig", "path": "config" }]);
    let mut volumes = vec![
        json!({ "name": "kubeconfig", "secret": { "secretName": spec.name(KUBECONFIG), "items": items } }),
        json!({ "name": "kubeconfig-rw", "emptyDir": {} }),
        token,
    ];
    let mut mounts = vec![
        json!({ "name": "kubeconfig-rw", "mountPath": "/mnt/.kube" }),
        json!({ "name": "token", "mountPath": "/mnt/.auth", "readOnly": true }),
    ];
    if privileged || host_pid {
        volumes.push(json!({ "name": "root-volume", "hostPath": { "path": "/" } }));
        mounts.push(json!({ "name": "root-volume", "mountPath": "/host" }));
    }
    let mut env = vec![json!({ "name": "KUBECONFIG", "value": "/mnt/.kube/config" })];
    if let Some(name) = terminal.annotations().get(CLUSTER_NAME) {
        // The kubelet would expand `$(NAME)`.
        env.push(json!({ "name": "TERMINAL_CLUSTER", "value": name.replace('$', "$$") }));
    }

    let non_root = policy.run_as_non_root && !privileged;
    let mut capabilities = FILE_CAPABILITIES.to_vec();
    capabilities.extend(host_network.then_some("NET_RAW"));
    capabilities.extend(host_pid.then_some("SYS_CHROOT"));
    let security = match privileged {
        true => json!({ "privileged": true }),
        false => confined(non_root, &capabilities),
    };
    let has_selector = wanted.node_selector.as_ref().is_some_and(|labels| !labels.is_empty());
    Child::new(spec, Side::Host, "Pod", spec.name("")).with(json!({
        "metadata": { "labels": wanted.labels },
        "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "activeDeadlineSeconds": seconds,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "serviceAccountName": projects_token(terminal).then(|| spec.name(ACCESS)),
            "hostPID": host_pid,
            "hostNetwork": host_network,
            "dnsPolicy": host_network.then_some("ClusterFirstWithHostNet"),
            "nodeSelector": wanted.node_selector,
            "tolerations": has_selector.then(|| json!([{ "operator": "Exists" }])),
            "volumes": volumes,
            "initContainers": [{
                "name": "setup",
                "image": shell.image,
                "command": ["/bin/cp", "/mnt/.kube-ro/config", "/mnt/.kube-rw/config"],
                // A ResourceQuota may reject a container without resources.
                "resources": shell.resources,
                "securityContext": confined(non_root, &[]),
                "volumeMounts": [
                    { "name": "kubeconfig-rw", "mountPath": "/mnt/.kube-rw" },
                    { "name": "kubeconfig", "mountPath": "/mnt/.kube-ro" },
                ],
            }],
            "containers": [{
                "name": CONTAINER,
                "image": shell.image,
                "command": shell.command,
                "args": shell.args,
                "resources": shell.resources,
                "stdin": true,
                "tty": true,
                "env": env,
                "securityContext": security,
                "volumeMounts": mounts,
            }],
        },
    }))
}

/// With `non_root`, this passes the `restricted` Pod Security level.
fn confined(non_root: bool, capabilities: &[&str]) -> Value {
    json!({
        "privileged": false,
        "allowPrivilegeEscalation": false,
        "seccompProfile": { "type": "RuntimeDefault" },
        "capabilities": { "drop": ["ALL"], "add": if non_root { &[] } else { capabilities } },
        "runAsNonRoot": non_root.then_some(true),
        "runAsUser": non_root.then_some(UNPRIVILEGED_USER),
    })
}
