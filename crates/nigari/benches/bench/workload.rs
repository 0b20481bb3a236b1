//! The two modules that runs are measured on.

use std::{
    fs::{self, File},
    io,
    net::IpAddr,
    path::Path,
};

use serde_json::{Value, json};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::{
    Args,
    aws::{self, Aws},
    support::{attempt, command, flux::Artifact, origin::Origin},
    world::Scratch,
};

/// Fifty resources of seven types. `ROUND` changes one.
const AWS_MODULE: &str = r#"
terraform {
  required_providers {
    aws = { source = "registry.test/hashicorp/aws", version = "6.46.0" }
  }
}
variable "name" {}

resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }
resource "aws_subnet" "zone" {
  count      = 10
  vpc_id     = aws_vpc.main.id
  cidr_block = cidrsubnet(aws_vpc.main.cidr_block, 8, count.index)
}
resource "aws_security_group" "service" {
  count  = 10
  name   = "${var.name}-${count.index}"
  vpc_id = aws_vpc.main.id
  ingress {
    from_port   = 443
    to_port     = 443
    protocol    = "tcp"
    cidr_blocks = [aws_subnet.zone[count.index].cidr_block]
  }
}
resource "aws_iam_role" "service" {
  count = 5
  name  = "${var.name}-${count.index}"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}
resource "aws_cloudwatch_log_group" "service" {
  count = 8
  name  = "${var.name}-${count.index}"
}
resource "aws_sns_topic" "alerts" {
  count = 6
  name  = "${var.name}-${count.index}"
}
resource "aws_ssm_parameter" "setting" {
  count = 10
  name  = "/${var.name}/${count.index}"
  type  = "String"
  value = count.index == 0 ? "ROUND" : aws_subnet.zone[count.index].id
}
"#;

pub enum Workload {
    /// Three `terraform_data`.
    Small,
    /// On moto, with the real provider from a registry.
    Aws { aws: Box<Aws>, registry: Origin, host: IpAddr, _scratch: Scratch },
}

/// The provider as a registry has it: without symbols, and compressed. It is made once.
async fn packed_provider() -> Vec<u8> {
    let (_, program) = aws::provider().await;
    let packed = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(program.file_name().unwrap())
        .with_added_extension("zip");
    if !packed.exists() {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (stripped, draft) = (dir.path().join("provider"), dir.path().join("zip"));
        attempt(command("strip").arg(&program).arg("-o").arg(&stripped), "").await.unwrap();
        let mut archive = ZipWriter::new(File::create(&draft).unwrap());
        let options =
            SimpleFileOptions::default().unix_permissions(0o755).compression_level(Some(3));
        archive.start_file("terraform-provider-aws", options).unwrap();
        io::copy(&mut File::open(stripped).unwrap(), &mut archive).unwrap();
        archive.finish().unwrap();
        fs::rename(draft, &packed).unwrap();
    }
    fs::read(packed).unwrap()
}

impl Workload {
    /// Its servers listen on `host`.
    pub async fn start(args: &Args, host: IpAddr) -> Self {
        if !args.aws {
            return Self::Small;
        }
        let (scratch, registry) = (Scratch::new().await, Origin::start(host).await);
        registry.publish_archive("hashicorp/aws", &["6.46.0"], packed_provider().await);
        Self::Aws {
            aws: Box::new(Aws::listen(&scratch, host).await),
            registry,
            host,
            _scratch: scratch,
        }
    }

    /// How often a measurement is repeated, if the small module's is `usual` times.
    pub fn rounds(&self, usual: usize) -> usize {
        if let Self::Small = self { usual } else { usual.min(3) }
    }

    /// Each `round` changes one resource.
    pub fn module(&self, round: usize) -> String {
        match self {
            Self::Small => crate::module(round),
            Self::Aws { .. } => AWS_MODULE.replace("ROUND", &round.to_string()),
        }
    }

    pub fn artifact(&self, round: usize) -> Artifact {
        Artifact::of(&[("main.tf", &self.module(round))])
    }

    /// As an entry of `--provider-registries`.
    pub fn registry(&self) -> Option<String> {
        let Self::Aws { registry, .. } = self else { return None };
        Some(format!("registry.test={}", registry.url))
    }

    /// The CLI configuration with which the bare engine finds the registry.
    pub fn bare_configuration(&self) -> String {
        let Self::Aws { registry, .. } = self else { return String::new() };
        let services = format!("{{ \"providers.v1\" = \"{}/v1/providers/\" }}", registry.url);
        format!("host \"registry.test\" {{\n services = {services}\n}}\n")
    }

    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let Self::Aws { aws, host, .. } = self else { return Vec::new() };
        let mut environment = aws.environment();
        environment.retain(|(name, _)| !["NO_PROXY", "GOGC", "GOMEMLIMIT"].contains(name));
        // The last is where a pod finds the API server.
        environment.push(("NO_PROXY", format!("{host},10.96.0.1")));
        environment
    }

    /// For the object of this name.
    pub fn spec(&self, name: &str) -> Value {
        let Self::Aws { .. } = self else { return json!({}) };
        json!({
            "vars": [{ "name": "name", "value": name }],
            "runnerPodTemplate": { "spec": { "env": as_pod_environment(self.environment()) } },
        })
    }
}

pub fn as_pod_environment(variables: Vec<(&str, String)>) -> Value {
    variables.into_iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
}

/// A `terraform` block for the Kubernetes backend. `access` says how it reaches the cluster.
pub fn backend(access: &str, namespace: &str, name: &str) -> String {
    format!(
        "terraform {{\n backend \"kubernetes\" {{\n {access}\n namespace = {namespace:?}\n secret_suffix = {name:?}\n}}\n}}\n"
    )
}
