//! Bitbucket Cloud.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    Comment, Forge, Head, Merged, PullRequest, State, Status, User, commit,
    http::Connection,
    id_of, merged, paths,
    server::{Repository, encode},
    text,
};
use crate::Result;

const MAX_FILES: usize = 5000;

pub(super) struct Bitbucket {
    http: Arc<Connection>,
    repository: Repository,
    root: String,
    /// The API lists abbreviated hashes. These are the whole hashes of the open pull requests.
    commits: Mutex<HashMap<(u64, String), String>>,
}

impl Bitbucket {
    pub fn new(http: Arc<Connection>, repository: &Repository) -> Self {
        let root = format!("{}/repositories/{}", http.server().api(), repository.encoded());
        Self { http, repository: repository.clone(), root, commits: Mutex::default() }
    }

    /// A pull request shows only the statuses that name its branch.
    async fn post_status(&self, commit: &str, branch: &str, status: &Status) -> Result<()> {
        let state = match status.state {
            State::Pending => "INPROGRESS",
            State::Success => "SUCCESSFUL",
            State::Failure => "FAILED",
        };
        // A key may have 40 characters.
        let key = if status.name.len() > 40 {
            crate::short_hash(&status.name)
        } else {
            status.name.clone()
        };
        let body = json!({ "key": key, "name": status.name, "state": state, "description": status.description, "url": status.url, "refname": branch });
        self.http
            .send(Method::POST, &format!("{}/commit/{commit}/statuses/build", self.root), body)
            .await
            .map(drop)
    }

    fn of(&self, number: u64, part: &str) -> String {
        format!("{}/pullrequests/{}/{part}", self.root, number)
    }
}

fn user(account: &Value) -> User {
    // A nickname is not unique.
    User { id: text(&account["uuid"]), name: text(&account["uuid"]) }
}

#[async_trait]
impl Forge for Bitbucket {
    async fn pull_requests(&self) -> Result<Vec<PullRequest>> {
        let listed =
            self.http.list(&format!("{}/pullrequests?state=OPEN&pagelen=50", self.root)).await?;
        let (mut commits, mut open) = (self.commits.lock().await, Vec::new());
        for it in &listed {
            let (number, source) = (it["id"].as_u64().unwrap_or_default(), &it["source"]);
            let (path, branch) =
                (text(&source["repository"]["full_name"]), text(&source["branch"]["name"]));
            let key = (number, text(&source["commit"]["hash"]));
            if !commits.contains_key(&key) {
                let home = Repository(path.split('/').map(str::to_owned).collect()).encoded();
                let url = format!(
                    "{}/repositories/{home}/commit/{}",
                    self.http.server().api(),
                    encode(&key.1)
                );
                let found = match self.http.get(&url).await {
                    // A private fork must not keep the other pull requests from being planned.
                    Err(error) if matches!(error.status, Some(403 | 404)) => continue,
                    found => found?,
                };
                commits.extend(commit(&found["hash"]).map(|whole| (key.clone(), whole)));
            }
            let is_own =
                source["repository"]["full_name"] == it["destination"]["repository"]["full_name"];
            open.extend(commits.get(&key).map(|commit| PullRequest {
                number,
                author: user(&it["author"]),
                commit: commit.clone(),
                base: text(&it["destination"]["branch"]["name"]),
                head: if is_own { Head::Branch(branch) } else { Head::Fork { path, branch } },
                // Bitbucket allows 1000 requests an hour, too few to read comments at each poll.
                activity: Some(format!("{} {}", it["updated_on"], it["comment_count"])),
                is_queued: false,
            }));
        }
        commits.retain(|_, whole| open.iter().any(|pull| pull.commit == *whole));
        Ok(open)
    }

    async fn changed_files(&self, pull: &PullRequest) -> Result<Option<Vec<String>>> {
        Ok(paths(
            &self.http.list(&self.of(pull.number, "diffstat")).await?,
            ["/new/path", "/old/path"],
            MAX_FILES,
        ))
    }

    async fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        let listed = self.http.list(&self.of(number, "comments?pagelen=100")).await?;
        let comment = |it: &Value| Comment {
            id: text(&it["id"]),
            author: user(&it["user"]),
            body: text(&it["content"]["raw"]),
        };
        Ok(listed
            .iter()
            .filter(|it| it["deleted"] != true && it["pending"] != true)
            .map(comment)
            .collect())
    }

    async fn may_write(&self, user: &User) -> Result<bool> {
        let place = self.repository.encoded().replace('/', "/permissions/repositories/");
        let query = encode(&format!("user.uuid={}", json!(user.id)));
        let granted = self
            .http
            .list(&format!("{}/workspaces/{place}?q={query}", self.http.server().api()))
            .await?;
        Ok(granted.iter().any(|it| {
            it["user"]["uuid"] == user.id
                && matches!(it["permission"].as_str(), Some("write" | "admin"))
        }))
    }

    async fn add_comment(&self, number: u64, body: &str) -> Result<String> {
        id_of(
            &self
                .http
                .send(
                    Method::POST,
                    &self.of(number, "comments"),
                    json!({ "content": { "raw": body } }),
                )
                .await?,
        )
    }

    async fn edit_comment(&self, number: u64, id: &str, body: &str) -> Result<()> {
        let url = self.of(number, &format!("comments/{id}"));
        self.http.send(Method::PUT, &url, json!({ "content": { "raw": body } })).await.map(drop)
    }

    async fn set_status(&self, pull: &PullRequest, status: &Status) -> Result<()> {
        let (Head::Branch(branch) | Head::ForkRef(branch) | Head::Fork { branch, .. }) = &pull.head;
        match self.post_status(&pull.commit, branch, status).await {
            // A fork's commit is not in the repository, and the fork is not ours to write to.
            Err(error) if error.status == Some(404) && matches!(pull.head, Head::Fork { .. }) => {
                Ok(())
            }
            sent => sent,
        }
    }

    async fn merged(&self, number: u64) -> Result<Option<Merged>> {
        // `closed_on` is not among the usual fields.
        let url = format!("{}/pullrequests/{number}?fields=%2Bclosed_on", self.root);
        let found = self.http.find(&url).await?;
        let Some(short) =
            found["merge_commit"]["hash"].as_str().filter(|_| found["state"] == "MERGED")
        else {
            return Ok(None);
        };
        let whole = self.http.get(&format!("{}/commit/{}", self.root, encode(short))).await?;
        // `updated_on` moves with each comment, and a fast-forward's commit is older than the merge.
        let at = Some(&found["closed_on"]).filter(|it| it.is_string()).unwrap_or(&whole["date"]);
        Ok(merged(&found["destination"]["branch"]["name"], &whole["hash"], at))
    }

    async fn set_merge_status(&self, merged: &Merged, status: &Status) -> Result<()> {
        self.post_status(&merged.commit, &merged.base, status).await
    }
}
