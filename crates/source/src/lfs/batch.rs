//! The batch API of Git LFS, with its basic transfer.

use std::{collections::HashMap, sync::Arc};

use futures::future::join_all;
use ring::digest::{Context, SHA256};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::{Failures, Wanted, web::Web};
use crate::Error;

/// The most objects that the large forges accept in one request.
const BATCH_OBJECTS: usize = 100;
const PARALLEL_DOWNLOADS: usize = 8;
const MAX_ANSWER_BYTES: usize = 4 << 20;
pub(super) const OTHER_CONTENT: &str =
    "has other content than the pointer names; push the file again";

/// A request that a server has prepared. Both fields may hold secrets.
#[derive(Default, Deserialize)]
pub(super) struct Action {
    #[serde(default)]
    pub href: String,
    pub header: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
struct Answer {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    actions: Option<Actions>,
    error: Option<Complaint>,
}

#[derive(Deserialize)]
struct Actions {
    download: Option<Action>,
}

#[derive(Deserialize)]
struct Complaint {
    #[serde(default)]
    message: String,
}

pub(super) async fn download(
    web: &Web<'_>,
    endpoint: &Action,
    wanted: &[Wanted],
    failures: &mut Failures,
) -> Result<(), Error> {
    for batch in wanted.chunks(BATCH_OBJECTS) {
        let answer = ask(web, endpoint, batch).await?;
        for group in batch.chunks(PARALLEL_DOWNLOADS) {
            let mut downloads = Vec::new();
            for object in group {
                downloads.push(fetch(web, &answer, object));
            }
            for (object, outcome) in group.iter().zip(join_all(downloads).await) {
                failures.extend(outcome.err().map(|error| (object.place.clone(), Arc::new(error))));
            }
        }
    }
    Ok(())
}

async fn ask(web: &Web<'_>, endpoint: &Action, batch: &[Wanted]) -> Result<Answer, Error> {
    let objects = Vec::from_iter(
        batch.iter().map(|it| json!({ "oid": it.pointer.oid, "size": it.pointer.size })),
    );
    let request = json!({ "operation": "download", "transfers": ["basic"], "objects": objects });
    let href = format!("{}/objects/batch", endpoint.href.trim_end_matches('/'));
    let action = Action { href, header: endpoint.header.clone() };
    let mut response = web.send(&action, Some(request.to_string())).await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| web.broken(error))? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER_BYTES {
            return Err(web.blame("gave an implausibly long answer"));
        }
    }
    serde_json::from_slice(&body).map_err(|_| web.blame("did not answer as one; check .lfsconfig"))
}

async fn fetch(web: &Web<'_>, answer: &Answer, wanted: &Wanted) -> Result<(), Error> {
    let Wanted { pointer, place } = wanted;
    let object = answer.objects.iter().find(|object| object.oid == pointer.oid);
    let Some(action) = object.and_then(|it| it.actions.as_ref()?.download.as_ref()) else {
        let why = object.and_then(|it| it.error.as_ref()).map_or("no answer", |it| &it.message);
        return Err(
            web.blame(&format!("lacks the object; push it with `git lfs push --all` ({why})"))
        );
    };
    let mut response = web.send(action, None).await?;
    let draft = place.with_extension("part");
    let mut file = tokio::fs::File::create(&draft).await.map_err(Error::io("create", &draft))?;
    let (mut hash, mut size) = (Context::new(&SHA256), 0);
    while let Some(chunk) = response.chunk().await.map_err(|error| web.broken(error))? {
        size += chunk.len() as u64;
        if size > pointer.size {
            return Err(web.blame(OTHER_CONTENT));
        }
        hash.update(&chunk);
        file.write_all(&chunk).await.map_err(Error::io("write", &draft))?;
    }
    file.flush().await.map_err(Error::io("write", &draft))?;
    if hex::encode(hash.finish()) != pointer.oid {
        return Err(web.blame(OTHER_CONTENT));
    }
    tokio::fs::rename(&draft, place).await.map_err(Error::io("create", place))
}
