//! The environment variables that the testbed sets for tests.

use std::{ffi::OsString, net::IpAddr, path::PathBuf};

use anyhow::{Context, Result};

const KUBECONFIG: &str = "KUBECONFIG";
const CLUSTER_DOMAIN: &str = "NIGARI_TEST_CLUSTER_DOMAIN";
const MANAGER_IMAGE: &str = "NIGARI_TEST_MANAGER_IMAGE";
const RUNNER_IMAGE: &str = "NIGARI_TEST_RUNNER_IMAGE";
const SHELL_IMAGE: &str = "NIGARI_TEST_SHELL_IMAGE";
const FOREIGN_IMAGE: &str = "NIGARI_TEST_FOREIGN_IMAGE";
const HOST_IP: &str = "NIGARI_TEST_HOST_IP";

/// The cluster that a test runs against. Its images are on every node and cannot be pulled.
#[derive(Clone, Debug)]
pub struct TestEnv {
    /// An admin's kubeconfig.
    pub kubeconfig: PathBuf,
    /// The cluster's DNS domain, which is not the default one.
    pub cluster_domain: String,
    /// The Dockerfile's `manager` target, as `repository:tag`. The tag is a content hash.
    pub manager_image: String,
    /// The Dockerfile's `runner` target, with the same tag.
    pub runner_image: String,
    /// The Dockerfile's `shell` target, with the same tag.
    pub shell_image: String,
    /// Like an old tf-runner image: `terraform` and a shell, neither `tofu` nor `nigari`, and an
    /// entrypoint that fails.
    pub foreign_image: String,
    /// An address that the test can listen on and pods can reach.
    pub host_ip: IpAddr,
}

impl TestEnv {
    /// Reads the variables that the testbed sets. Fails outside a testbed, so that no test ever
    /// acts on the user's own cluster.
    pub fn from_env() -> Result<Self> {
        let get = |name| {
            std::env::var(name).with_context(|| {
                format!("failed to read {name}; run this with `cargo xtask test --tier cluster`")
            })
        };
        Ok(Self {
            cluster_domain: get(CLUSTER_DOMAIN)?,
            kubeconfig: get(KUBECONFIG)?.into(),
            manager_image: get(MANAGER_IMAGE)?,
            runner_image: get(RUNNER_IMAGE)?,
            shell_image: get(SHELL_IMAGE)?,
            foreign_image: get(FOREIGN_IMAGE)?,
            host_ip: get(HOST_IP)?.parse().with_context(|| format!("failed to parse {HOST_IP}"))?,
        })
    }

    pub(crate) fn into_variables(self) -> [(&'static str, OsString); 7] {
        [
            (KUBECONFIG, self.kubeconfig.into()),
            (CLUSTER_DOMAIN, self.cluster_domain.into()),
            (MANAGER_IMAGE, self.manager_image.into()),
            (RUNNER_IMAGE, self.runner_image.into()),
            (SHELL_IMAGE, self.shell_image.into()),
            (FOREIGN_IMAGE, self.foreign_image.into()),
            (HOST_IP, self.host_ip.to_string().into()),
        ]
    }
}
