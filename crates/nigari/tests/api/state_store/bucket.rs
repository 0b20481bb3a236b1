//! A real S3 server: SeaweedFS.

use std::{fs::File, net::TcpListener};

use serde_json::json;
use tokio::process::Child;

use crate::{
    support::{attempt, command, eventually, tools},
    world::Scratch,
};

pub struct Bucket {
    /// The environment variables that lead to it, as `NAME=VALUE` with spaces between.
    pub environment: String,
    server: Child,
    data: Scratch,
}

impl Bucket {
    /// With the bucket `archive`.
    pub async fn start() -> Self {
        loop {
            // Another process may take one of the ports first, and the server then exits.
            if let Some(bucket) = Self::try_start().await {
                return bucket;
            }
        }
    }

    async fn try_start() -> Option<Self> {
        let (weed, data) = (tools().await.path("weed").unwrap(), Scratch::new().await);
        let identity = json!({ "name": "a", "credentials": [{ "accessKey": "id", "secretKey": "secret" }], "actions": ["Admin", "Read", "Write", "List"] });
        data.write("s3.json", &json!({ "identities": [identity] }).to_string());
        let names = ["master", "volume", "filer", "s3"]
            .map(|it| [format!("{it}.port"), format!("{it}.port.grpc")]);
        let free = Vec::from_iter(
            names.as_flattened().iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()),
        );
        let ports = Vec::from_iter(free.into_iter().map(|it| it.local_addr().unwrap().port()));
        let mut server = command(&weed);
        server.current_dir(data.path("")).args([
            "server",
            "-ip=127.0.0.1",
            "-dir=.",
            "-s3",
            "-s3.config=s3.json",
        ]);
        server.args([
            "-s3.port.iceberg=0",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=20",
            "-master.peers=none",
        ]);
        server.args(
            names.as_flattened().iter().zip(&ports).map(|(name, port)| format!("-{name}={port}")),
        );
        let log = File::create(data.path("log")).unwrap();
        let server = server.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let environment = format!(
            "AWS_ENDPOINT_URL=http://127.0.0.1:{} AWS_ALLOW_HTTP=true AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=secret NO_PROXY=127.0.0.1",
            ports[6]
        );
        let mut bucket = Self { environment, server, data };
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let is_up =
            eventually("SeaweedFS answers", async || match bucket.server.try_wait().unwrap() {
                Some(_) => Some(false),
                None => client
                    .get(format!("http://127.0.0.1:{}/", ports[6]))
                    .send()
                    .await
                    .ok()
                    .map(|_| true),
            });
        if !is_up.await {
            assert!(
                bucket.data.read("log").contains("already in use"),
                "{}",
                bucket.data.read("log")
            );
            return None;
        }
        let mut shell = command(&weed);
        shell.arg("shell").arg(format!("-master=127.0.0.1:{}.{}", ports[0], ports[1]));
        attempt(&mut shell, "s3.bucket.create -name archive\n").await.unwrap();
        Some(bucket)
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.environment.split(' ').map(|it| it.split_once('=').unwrap())
    }
}
