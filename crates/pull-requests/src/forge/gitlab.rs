//! GitLab.

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Comment, Forge, Head, PullRequest, State, Status, User, commit,
    http::Connection,
    id_of, paths,
    server::{Repository, encode},
    text,
};
use crate::Result;

/// GitLab's default limit for one diff.
const MAX_FILES: usize = 1000;
const DEVELOPER: u64 = 30;

pub(super) struct Gitlab {
    http: Arc<Connection>,
    root: String,
}

impl Gitlab {
    pub fn new(http: Arc<Connection>, repository: &Repository) -> Self {
        Self {
            root: format!("{}/projects/{}", http.server().api(), encode(&repository.to_string())),
            http,
        }
    }

    fn of(&self, pull: &PullRequest, part: &str) -> String {
        format!("{}/merge_requests/{}/{part}", self.root, pull.number)
    }
}

fn user(account: &Value) -> User {
    User { id: text(&account["id"]), name: text(&account["username"]) }
}

fn pull_request(listed: &Value) -> Option<PullRequest> {
    let number = listed["iid"].as_u64()?;
    Some(PullRequest {
        number,
        author: user(&listed["author"]),
        commit: commit(&listed["sha"])?,
        base: text(&listed["target_branch"]),
        head: match listed["source_project_id"] == listed["target_project_id"].as_u64()? {
            true => Head::Branch(text(&listed["source_branch"])),
            false => Head::ForkRef(format!("refs/merge-requests/{number}/head")),
        },
        activity: None,
    })
}

#[async_trait]
impl Forge for Gitlab {
    async fn pull_requests(&self) -> Result<Vec<PullRequest>> {
        let listed = self
            .http
            .list(&format!("{}/merge_requests?state=opened&per_page=100", self.root))
            .await?;
        Ok(listed.iter().filter_map(pull_request).collect())
    }

    async fn changed_files(&self, pull: &PullRequest) -> Result<Option<Vec<String>>> {
        // Some releases fail on larger pages of diffs.
        let diffs = self.http.list(&self.of(pull, "diffs?per_page=30")).await?;
        Ok(paths(&diffs, ["/new_path", "/old_path"], MAX_FILES))
    }

    async fn comments(&self, pull: &PullRequest) -> Result<Vec<Comment>> {
        let notes = self
            .http
            .list(&self.of(pull, "notes?sort=asc&order_by=created_at&per_page=100"))
            .await?;
        let comment = |it: &Value| Comment {
            id: text(&it["id"]),
            author: user(&it["author"]),
            body: text(&it["body"]),
        };
        // A system note quotes commit messages, in the name of whoever has pushed.
        Ok(notes.iter().filter(|note| note["system"] != true).map(comment).collect())
    }

    async fn may_write(&self, user: &User) -> Result<bool> {
        let member =
            self.http.find(&format!("{}/members/all/{}", self.root, encode(&user.id))).await?;
        Ok(member["access_level"].as_u64() >= Some(DEVELOPER))
    }

    async fn add_comment(&self, pull: &PullRequest, body: &str) -> Result<String> {
        id_of(
            &self.http.send(Method::POST, &self.of(pull, "notes"), json!({ "body": body })).await?,
        )
    }

    async fn edit_comment(&self, pull: &PullRequest, id: &str, body: &str) -> Result<()> {
        self.http
            .send(Method::PUT, &self.of(pull, &format!("notes/{id}")), json!({ "body": body }))
            .await
            .map(drop)
    }

    async fn set_status(&self, pull: &PullRequest, status: &Status) -> Result<()> {
        let state = match status.state {
            State::Pending => "pending",
            State::Success => "success",
            State::Failure => "failed",
        };
        let (Head::Branch(name) | Head::ForkRef(name) | Head::Fork { branch: name, .. }) =
            &pull.head;
        let body = json!({ "state": state, "name": status.name, "description": status.description, "ref": name });
        match self
            .http
            .send(Method::POST, &format!("{}/statuses/{}", self.root, pull.commit), body)
            .await
        {
            // It is pending already.
            Err(error)
                if error.status == Some(400) && error.message.contains("Cannot transition") =>
            {
                Ok(())
            }
            sent => sent.map(drop),
        }
    }
}
