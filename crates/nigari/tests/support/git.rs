//! Repositories, and a remote that serves one.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode, Uri},
    response::IntoResponse,
};
use tokio::{io::AsyncWriteExt, net::TcpListener};

use super::{attempt, command};

pub async fn git(repository: &Path, line: &str) -> String {
    let mut git = command("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .current_dir(repository);
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"])
        .args(line.split_whitespace());
    attempt(&mut git, "").await.unwrap().trim().to_owned()
}

/// Commits all that is in the directory, to the branch `main`.
pub async fn commit_all(repository: &Path) {
    for step in [
        "init --quiet --initial-branch main",
        "add --all",
        "commit --quiet --allow-empty --message change",
    ] {
        git(repository, step).await;
    }
}

/// Serves by Git's smart HTTP protocol, to requests with this `Authorization`. Returns the URL.
pub async fn serve(
    repository: PathBuf,
    host: IpAddr,
    authorization: Option<&'static str>,
) -> String {
    let upload_pack = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
        if headers.get("authorization").map(|given| given.to_str().unwrap()) != authorization {
            return StatusCode::FORBIDDEN.into_response();
        }
        let advertising = uri.path().ends_with("/info/refs");
        let mut git = command("git");
        git.env("GIT_PROTOCOL", "version=2").args(["upload-pack", "--stateless-rpc"]);
        let mut git =
            git.args(advertising.then_some("--advertise-refs")).arg(repository).spawn().unwrap();
        git.stdin.take().unwrap().write_all(&body).await.unwrap();
        let kind = format!(
            "application/x-git-upload-pack-{}",
            if advertising { "advertisement" } else { "result" }
        );
        ([("content-type", kind)], git.wait_with_output().await.unwrap().stdout).into_response()
    };
    let listener = TcpListener::bind((host, 0)).await.unwrap();
    let url = format!("http://{}/infra.git", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(upload_pack)).into_future());
    url
}
