//! GitHub, and Gitea and Forgejo, whose API follows it.

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Comment, Forge, Head, PullRequest, State, Status, User, commit,
    http::Connection,
    id_of, paths,
    server::{Kind, Repository, encode},
    text,
};
use crate::Result;

/// GitHub lists at most this many files.
const MAX_FILES: usize = 3000;

pub(super) struct Github {
    http: Arc<Connection>,
    root: String,
    page_size: &'static str,
}

impl Github {
    pub fn new(http: Arc<Connection>, repository: &Repository) -> Self {
        let root = format!("{}/repos/{}", http.server().api(), repository.encoded());
        let page_size = if http.server().kind == Kind::Gitea { "limit=50" } else { "per_page=100" };
        Self { http, root, page_size }
    }
}

fn user(account: &Value) -> User {
    User { id: text(&account["id"]), name: text(&account["login"]) }
}

fn pull_request(listed: &Value) -> Option<PullRequest> {
    let (number, head) = (listed["number"].as_u64()?, &listed["head"]);
    let (branch, home) = (text(&head["ref"]), head["repo"]["id"].as_u64());
    // A fork that was deleted has no id. Gitea's AGit lets any reader push to a pull request's ref.
    let is_own = home.is_some()
        && home == listed["base"]["repo"]["id"].as_u64()
        && !branch.starts_with("refs/");
    Some(PullRequest {
        number,
        author: user(&listed["user"]),
        commit: commit(&head["sha"])?,
        base: text(&listed["base"]["ref"]),
        head: if is_own {
            Head::Branch(branch)
        } else {
            Head::ForkRef(format!("refs/pull/{number}/head"))
        },
        activity: None,
    })
}

#[async_trait]
impl Forge for Github {
    async fn pull_requests(&self) -> Result<Vec<PullRequest>> {
        let listed =
            self.http.list(&format!("{}/pulls?state=open&{}", self.root, self.page_size)).await?;
        Ok(listed.iter().filter_map(pull_request).collect())
    }

    async fn changed_files(&self, pull: &PullRequest) -> Result<Option<Vec<String>>> {
        let url = format!("{}/pulls/{}/files?{}", self.root, pull.number, self.page_size);
        Ok(paths(&self.http.list(&url).await?, ["/filename", "/previous_filename"], MAX_FILES))
    }

    async fn comments(&self, pull: &PullRequest) -> Result<Vec<Comment>> {
        let url = format!("{}/issues/{}/comments?{}", self.root, pull.number, self.page_size);
        let comment = |it: &Value| Comment {
            id: text(&it["id"]),
            author: user(&it["user"]),
            body: text(&it["body"]),
        };
        Ok(self.http.list(&url).await?.iter().map(comment).collect())
    }

    async fn may_write(&self, user: &User) -> Result<bool> {
        let found = self
            .http
            .find(&format!("{}/collaborators/{}/permission", self.root, encode(&user.name)))
            .await?;
        Ok(matches!(found["permission"].as_str(), Some("write" | "admin" | "owner")))
    }

    async fn add_comment(&self, pull: &PullRequest, body: &str) -> Result<String> {
        let url = format!("{}/issues/{}/comments", self.root, pull.number);
        id_of(&self.http.send(Method::POST, &url, json!({ "body": body })).await?)
    }

    async fn edit_comment(&self, _: &PullRequest, id: &str, body: &str) -> Result<()> {
        let url = format!("{}/issues/comments/{id}", self.root);
        self.http.send(Method::PATCH, &url, json!({ "body": body })).await.map(drop)
    }

    async fn set_status(&self, pull: &PullRequest, status: &Status) -> Result<()> {
        let state = match status.state {
            State::Pending => "pending",
            State::Success => "success",
            State::Failure => "failure",
        };
        let body =
            json!({ "state": state, "context": status.name, "description": status.description });
        self.http
            .send(Method::POST, &format!("{}/statuses/{}", self.root, pull.commit), body)
            .await
            .map(drop)
    }
}
