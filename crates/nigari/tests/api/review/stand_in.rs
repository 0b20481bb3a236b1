//! Stand-ins for the five forges, each with the paths, fields, pages and tokens of its documentation.
//!
//! Pull request 1 is `writer`'s, from the branch `topic`. The others are `reader`'s, from a fork.
//! Number 500 was merged as the commit 501, and 502 was closed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use nigari_pull_requests::forge::Kind;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use serde_json::{Value, json};

pub const PULLS: u64 = 120;
pub const MERGED_AT: &str = "2026-05-01T10:00:00.5Z";

#[derive(Default)]
pub struct Model {
    /// The only one that is valid.
    pub token: String,
    pub refresh_token: String,
    pub app_key: Vec<u8>,
    /// How long the tokens that it grants last, in seconds.
    pub token_life: i64,
    pub grants: usize,
    pub is_throttled: bool,
    /// GitLab has cut the diff short.
    pub is_diff_cut: bool,
    /// GitHub's merge queue has pull request 2, as the commit 600.
    pub has_queue: bool,
    pub merge_statuses: Vec<Value>,
    pub requests: usize,
    pub not_modified: usize,
    pub statuses: Vec<String>,
    pub comments: Vec<String>,
    url: String,
}

struct Call {
    /// The method and the path.
    line: String,
    query: BTreeMap<String, String>,
    body: Value,
}

/// The body, and the URL of the next page. An error is a status.
type Answer = Result<(Value, Option<String>), u16>;

pub fn hash(number: u64) -> String {
    format!("{number:012x}{}", "f".repeat(28))
}

pub async fn serve(kind: Kind) -> (String, Arc<Mutex<Model>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let model =
        Arc::new(Mutex::new(Model { token: "first".into(), url: url.clone(), ..Model::default() }));
    let handle = async move |State(model): State<Arc<Mutex<Model>>>,
                             method: Method,
                             uri: Uri,
                             Query(query): Query<_>,
                             headers: HeaderMap,
                             body: String| {
        let form = || {
            json!(BTreeMap::<_, _>::from_iter(
                url::form_urlencoded::parse(body.as_bytes()).into_owned()
            ))
        };
        let call = Call {
            line: format!("{method} {}", uri.path()),
            query,
            body: serde_json::from_str(&body).unwrap_or_else(|_| form()),
        };
        model.lock().unwrap().respond(kind, &call, &headers)
    };
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(handle).with_state(model.clone()))
            .into_future(),
    );
    (url, model)
}

fn basic(pair: &str) -> String {
    format!("Basic {}", STANDARD.encode(pair))
}

fn whole(body: Value) -> Answer {
    Ok((body, None))
}

fn author(number: u64) -> &'static str {
    if number == 1 { "writer" } else { "reader" }
}

impl Model {
    fn respond(&mut self, kind: Kind, call: &Call, headers: &HeaderMap) -> Response {
        self.requests += 1;
        let header = |name: &str| headers.get(name).map_or("", |it| it.to_str().unwrap());
        if let Some(granted) = self.grant(kind, call, header("authorization")) {
            return granted.map(axum::Json).into_response();
        }
        let expected = if kind == Kind::Azure {
            basic(&format!(":{}", self.token))
        } else {
            format!("Bearer {}", self.token)
        };
        let reset = (Timestamp::now().as_second() + 600).to_string();
        match (
            kind,
            header("authorization") == expected && !header("user-agent").is_empty(),
            self.is_throttled,
        ) {
            (Kind::Azure, false, _) => {
                return (StatusCode::NON_AUTHORITATIVE_INFORMATION, "<html>Sign in")
                    .into_response();
            }
            (_, false, _) => {
                return (
                    StatusCode::UNAUTHORIZED,
                    axum::Json(json!({ "message": header("authorization") })),
                )
                    .into_response();
            }
            (Kind::Github, _, true) => {
                return (
                    StatusCode::FORBIDDEN,
                    [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", &reset)],
                )
                    .into_response();
            }
            (Kind::Gitlab | Kind::Azure, _, true) => {
                return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")]).into_response();
            }
            (_, _, true) => return StatusCode::TOO_MANY_REQUESTS.into_response(),
            _ => {}
        }
        let answer = match kind {
            Kind::Github => self.github(call, "/api/v3", "per_page"),
            Kind::Gitea => self.github(call, "/api/v1", "limit"),
            Kind::Gitlab => self.gitlab(call),
            Kind::Bitbucket => self.bitbucket(call),
            Kind::Azure => self.azure(call),
        };
        let (body, next) = match answer {
            Ok(found) => found,
            Err(302) => {
                return (
                    StatusCode::FOUND,
                    [("location", "/2.0/repositories/acme/infra/diffstat/a..b")],
                )
                    .into_response();
            }
            Err(status) => {
                let message = if status == 400 {
                    "Cannot transition status via :enqueue from :pending"
                } else {
                    "Not Found"
                };
                return (
                    StatusCode::from_u16(status).unwrap(),
                    axum::Json(json!({ "message": message })),
                )
                    .into_response();
            }
        };
        let tag = format!("W/\"{}\"", nigari_base::digest::sha256(body.to_string().as_bytes()));
        if header("if-none-match") == tag {
            self.not_modified += 1;
            return StatusCode::NOT_MODIFIED.into_response();
        }
        let link = next.map_or(String::new(), |next| {
            format!("<{}/?page=1>; rel=\"first\", <{next}>; rel=\"next\"", self.url)
        });
        ([("etag", tag), ("link", link)], axum::Json(body)).into_response()
    }

    /// `None` if the call is for no token.
    fn grant(
        &mut self,
        kind: Kind,
        call: &Call,
        authorization: &str,
    ) -> Option<Result<Value, StatusCode>> {
        let is_fresh = call.body["grant_type"] == "refresh_token"
            && call.body["refresh_token"] == self.refresh_token;
        let is_valid = match (kind, call.line.as_str()) {
            (Kind::Github, "POST /api/v3/app/installations/7/access_tokens") => {
                let (signed, signature) =
                    authorization.strip_prefix("Bearer ")?.rsplit_once('.')?;
                let claims: Value = serde_json::from_slice(
                    &URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?,
                )
                .ok()?;
                let (key, now) = (
                    UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &self.app_key),
                    Timestamp::now().as_second(),
                );
                key.verify(signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).is_ok()
                    && claims["iss"] == "client"
                    && claims["iat"].as_i64()? <= now
                    && (now..=now + 600).contains(&claims["exp"].as_i64()?)
            }
            (Kind::Gitlab, "POST /oauth/token")
            | (Kind::Gitea, "POST /login/oauth/access_token") => {
                is_fresh
                    && call.body["client_id"] == "client"
                    && call.body["client_secret"] == "s&cret"
            }
            (Kind::Bitbucket, "POST /site/oauth2/access_token") => {
                is_fresh && authorization == basic("client:s&cret")
            }
            _ => return None,
        };
        if !is_valid {
            return Some(Err(StatusCode::BAD_REQUEST));
        }
        self.grants += 1;
        (self.token, self.refresh_token) =
            (format!("access-{}", self.grants), format!("refresh-{}", self.grants));
        let end = Timestamp::from_second(Timestamp::now().as_second() + self.token_life).unwrap();
        Some(Ok(match kind {
            Kind::Github => json!({ "token": self.token, "expires_at": end }),
            _ => {
                json!({ "access_token": self.token, "refresh_token": self.refresh_token, "expires_in": self.token_life })
            }
        }))
    }

    fn page(&self, call: &Call, size: &str, items: impl Iterator<Item = Value>) -> Answer {
        let number =
            |name: &str, default| call.query.get(name).map_or(default, |it| it.parse().unwrap());
        let (page, length): (usize, usize) = (number("page", 1), number(size, 10));
        let mut items = items.skip((page - 1) * length);
        let listed = Vec::from_iter(items.by_ref().take(length));
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query
            .extend_pairs(call.query.iter().filter(|(name, _)| *name != "page"))
            .append_pair("page", &(page + 1).to_string());
        Ok((
            json!(listed),
            items
                .next()
                .map(|_| format!("{}{}?{}", self.url, &call.line["GET ".len()..], query.finish())),
        ))
    }

    fn comment(&mut self, id: Option<&str>, text: &Value) -> Result<usize, u16> {
        let text = text.as_str().ok_or(422u16)?.to_owned();
        match id {
            Some(id) => {
                *self.comments.get_mut(id.parse::<usize>().unwrap() - 1).ok_or(404u16)? = text
            }
            None => self.comments.push(text),
        }
        Ok(self.comments.len())
    }

    fn status(&mut self, call: &Call, name: &Value, states: [&str; 3]) -> Answer {
        ["target_url", "targetUrl", "url"]
            .iter()
            .find(|it| call.body[**it].is_string())
            .ok_or(422u16)?;
        if call.line.contains(&hash(501)) {
            self.merge_statuses.push(name.clone());
            return whole(json!({}));
        }
        let state = states.iter().position(|it| call.body["state"] == *it).ok_or(422u16)?;
        self.statuses.push(format!(
            "{} {}",
            name.as_str().ok_or(422u16)?,
            ["pending", "success", "failure"][state]
        ));
        whole(json!({}))
    }

    fn numbered(&self) -> impl Iterator<Item = (usize, &String)> {
        (1..).zip(&self.comments)
    }

    fn github(&mut self, call: &Call, api: &str, size: &str) -> Answer {
        let line = call.line.replace(&format!("{api}/repos/acme/infra/"), "");
        match line.as_str() {
            "GET pulls" if call.query["state"] == "open" => self.page(call, size, (1..=PULLS).map(|n| json!({
                "number": n, "user": { "id": n, "login": author(n) }, "base": { "ref": "main", "repo": { "id": 1 } },
                "head": { "ref": "topic", "sha": hash(n), "repo": (n < 3).then(|| json!({ "id": n })) },
            }))),
            "GET pulls/1/files" => whole(json!([{ "filename": "new.tf", "previous_filename": "main.tf" }])),
            "GET issues/1/comments" => self.page(call, size, self.numbered().map(|(id, body)| json!({ "id": id, "body": body, "user": {} }))),
            "POST issues/1/comments" => whole(json!({ "id": self.comment(None, &call.body["body"])? })),
            "GET collaborators/writer/permission" => whole(json!({ "permission": "write" })),
            "GET collaborators/reader/permission" => whole(json!({ "permission": "read" })),
            "GET git/matching-refs/heads/gh-readonly-queue/" if size == "per_page" => {
                let entry = json!({ "ref": format!("refs/heads/gh-readonly-queue/main/pr-2-{}", hash(0)), "object": { "sha": hash(600) } });
                whole(json!(Vec::from_iter(self.has_queue.then_some(entry))))
            }
            "GET pulls/500" => whole(json!({ "merged_at": MERGED_AT, "merge_commit_sha": hash(501), "base": { "ref": "main" } })),
            // Before a merge, the hash is that of a trial.
            "GET pulls/502" => whole(json!({ "merged_at": null, "merge_commit_sha": hash(503), "base": { "ref": "main" } })),
            _ if call.body["description"].as_str().is_some_and(|it| it.chars().count() > 140) => Err(422),
            _ if [1, 501].iter().any(|n| line == format!("POST statuses/{}", hash(*n))) => self.status(call, &call.body["context"], ["pending", "success", "failure"]),
            _ => whole(json!(self.comment(Some(line.strip_prefix("PATCH issues/comments/").ok_or(404u16)?), &call.body["body"])?)),
        }
    }

    fn gitlab(&mut self, call: &Call) -> Answer {
        let line = call.line.replace("/api/v4/projects/acme%2Finfra/", "");
        match line.as_str() {
            "GET merge_requests" if call.query["state"] == "opened" => self.page(call, "per_page", (1..=PULLS).map(|n| json!({
                "id": n + 900, "iid": n, "author": { "id": n, "username": author(n) }, "sha": hash(n),
                "source_branch": "topic", "target_branch": "main", "source_project_id": n, "target_project_id": 1,
            }))),
            "GET merge_requests/1/diffs" => whole(json!([{ "new_path": "new.tf", "old_path": "main.tf" }])),
            "GET merge_requests/1/notes" if call.query["sort"] == "asc" => {
                let notes = self.numbered().map(|(id, body)| json!({ "id": id, "body": body, "system": false }));
                self.page(call, "per_page", notes.chain([json!({ "id": 99, "body": "added 1 commit", "system": true })]))
            }
            "POST merge_requests/1/notes" => whole(json!({ "id": self.comment(None, &call.body["body"])? })),
            "GET merge_requests/1" => whole(json!({
                "sha": hash(1), "changes_count": if self.is_diff_cut { "1+" } else { "1" }, "target_project_id": 1,
                "head_pipeline": { "id": 40, "project_id": 1, "sha": hash(1), "ref": "refs/merge-requests/1/head" },
            })),
            "GET merge_requests/500" => whole(json!({ "state": "merged", "merged_at": MERGED_AT, "merge_commit_sha": null, "squash_commit_sha": hash(501), "sha": hash(500), "target_branch": "main" })),
            "GET merge_requests/502" => whole(json!({ "state": "closed", "sha": hash(502), "target_branch": "main" })),
            _ if line == format!("POST statuses/{}", hash(501)) && call.body["ref"] == "main" => self.status(call, &call.body["name"], ["pending", "success", "failed"]),
            // Any other would go to a new pipeline, which hides the merge request's own.
            _ if line.starts_with("POST statuses/") && (call.body["pipeline_id"] != 40 || call.body["ref"] != "refs/merge-requests/1/head") => Err(409),
            "GET members/all/1" => whole(json!({ "access_level": 30 })),
            "GET members/all/2" => whole(json!({ "access_level": 20 })),
            _ if call.body["state"] == "pending" && self.statuses.last().is_some_and(|it| it.ends_with("pending")) => Err(400),
            _ if line == format!("POST statuses/{}", hash(1)) => self.status(call, &call.body["name"], ["pending", "success", "failed"]),
            _ => whole(json!(self.comment(Some(line.strip_prefix("PUT merge_requests/1/notes/").ok_or(404u16)?), &call.body["body"])?)),
        }
    }

    fn bitbucket(&mut self, call: &Call) -> Answer {
        let line = call.line.replace("/2.0/repositories/acme/infra/", "");
        let paged = |answer: Answer| {
            answer.map(|(values, next)| (json!({ "values": values, "next": next }), None))
        };
        let home = |n| json!({ "full_name": if n == 1 { "acme/infra" } else { "reader/infra" } });
        match line.as_str() {
            "GET pullrequests" if call.query["state"] == "OPEN" && call.query["pagelen"] == "50" => paged(self.page(call, "pagelen", (1..=PULLS).map(|n| json!({
                "id": n, "author": { "uuid": format!("{{{}}}", author(n)) },
                "source": { "branch": { "name": "topic" }, "commit": { "hash": hash(n)[..12] }, "repository": home(n) },
                "destination": { "branch": { "name": "main" }, "repository": home(1) },
            })))),
            "GET pullrequests/1/diffstat" => Err(302),
            "GET diffstat/a..b" => whole(json!({ "values": [{ "new": { "path": "new.tf" }, "old": { "path": "main.tf" } }] })),
            "GET pullrequests/1/comments" => {
                let comments = self.numbered().map(|(id, raw)| json!({ "id": id, "content": { "raw": raw } }));
                paged(self.page(call, "pagelen", comments.chain([json!({ "id": 99, "deleted": true })])))
            }
            "POST pullrequests/1/comments" => whole(json!({ "id": self.comment(None, &call.body["content"]["raw"])? })),
            "GET /2.0/workspaces/acme/permissions/repositories/infra" => {
                let all = [("{writer}", "write"), ("{reader}", "read")].into_iter();
                let matching = all.filter(|(uuid, _)| call.query["q"] == format!("user.uuid=\"{uuid}\""));
                paged(self.page(call, "pagelen", matching.map(|(uuid, right)| json!({ "user": { "uuid": uuid }, "permission": right }))))
            }
            "GET pullrequests/500" => whole(json!({ "state": "MERGED", "closed_on": call.query.get("fields").filter(|it| *it == "+closed_on").map(|_| MERGED_AT), "merge_commit": { "hash": hash(501)[..12] }, "destination": { "branch": { "name": "main" } } })),
            "GET pullrequests/502" => whole(json!({ "state": "DECLINED", "merge_commit": null })),
            // Without its branch, a pull request would not show it.
            _ if [(1, "topic"), (501, "main")].iter().any(|(n, branch)| line == format!("POST commit/{}/statuses/build", hash(*n)) && call.body["refname"] == *branch) => {
                self.status(call, &call.body["key"], ["INPROGRESS", "SUCCESSFUL", "FAILED"])
            }
            _ if let Some((_, start)) = line.split_once("commit/") => whole(json!({ "hash": hash(u64::from_str_radix(start, 16).unwrap()) })),
            _ => whole(json!(self.comment(Some(line.strip_prefix("PUT pullrequests/1/comments/").ok_or(404u16)?), &call.body["content"]["raw"])?)),
        }
    }

    fn azure(&mut self, call: &Call) -> Answer {
        let line = call.line.replace("/acme/cloud/_apis/git/repositories/infra", "");
        let list = |items: Vec<Value>| whole(json!({ "count": items.len(), "value": items }));
        let number = |name: &str| call.query[name].parse().unwrap();
        call.query.get("api-version").ok_or(400u16)?;
        match line.as_str() {
            "GET " => whole(json!({ "id": "r", "project": { "id": "p" } })),
            "GET /pullrequests" if call.query["searchCriteria.status"] == "active" => list((1..=PULLS).skip(number("$skip")).take(number("$top")).map(|n| json!({
                "pullRequestId": n, "createdBy": { "id": author(n) }, "lastMergeSourceCommit": { "commitId": hash(n) },
                "sourceRefName": "refs/heads/topic", "targetRefName": "refs/heads/main", "forkSource": (n > 1).then(|| json!({})),
            })).collect()),
            "GET /pullRequests/1/iterations" => list([(1, 0), (2, 1), (3, 2)].map(|(id, n)| json!({ "id": id, "sourceRefCommit": { "commitId": hash(n) } })).into()),
            "GET /pullRequests/1/iterations/2/changes" => whole(json!({ "changeEntries": [{ "item": { "path": "/new.tf" }, "originalPath": "/main.tf" }] })),
            "GET /pullRequests/1/threads" => list(self.numbered().map(|(id, text)| json!({ "id": id, "comments": [{ "id": 1, "content": text }, { "id": 2, "commentType": "system" }] })).collect()),
            "POST /pullRequests/1/threads" => whole(json!({ "id": self.comment(None, &call.body["comments"][0]["content"])?, "comments": [{ "id": 1 }] })),
            "GET /acme/_apis/identities" => list(vec![json!({ "descriptor": format!("Claims;{}", call.query["identityIds"]) })]),
            "GET /acme/_apis/accesscontrollists/2e9eb7ed-3c0a-47d4-87c1-0ffdd275fd87" if call.query["token"] == "repoV2/p/r" => {
                let who = &call.query["descriptors"];
                list(vec![json!({ "acesDictionary": { who: { "extendedInfo": { "effectiveAllow": if who == "Claims;writer" { 6 } else { 2 } } } } })])
            }
            "GET /pullRequests/500" | "GET /pullRequests/502" => whole(json!({
                "status": if line.ends_with('0') { "completed" } else { "abandoned" }, "closedDate": MERGED_AT,
                "lastMergeCommit": { "commitId": hash(501) }, "targetRefName": "refs/heads/main",
            })),
            // As Azure DevOps Server 2020 does.
            "POST /pullRequests/1/statuses" if !call.query["api-version"].contains("-preview") => Err(400),
            _ if (line == "POST /pullRequests/1/statuses" && call.body["iterationId"] == 2) || line == format!("POST /commits/{}/statuses", hash(501)) => {
                let [genre, name] = ["genre", "name"].map(|part| call.body["context"][part].as_str().unwrap());
                self.status(call, &json!(format!("{genre}/{name}")), ["pending", "succeeded", "failed"])
            }
            _ => {
                let thread = line.strip_prefix("PATCH /pullRequests/1/threads/").and_then(|it| it.strip_suffix("/comments/1"));
                whole(json!(self.comment(Some(thread.ok_or(404u16)?), &call.body["content"])?))
            }
        }
    }
}
