//! Searching and reading recordings, and watching or ending the shells that are still open.

use axum::{Json, extract::Query, http::StatusCode, response::Response};
use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::recording::Recording;
use nigari_base::text::shorten;
use nigari_client::live::{self, Seen, Watch};
use nigari_recordings::{
    reading::{Whole, keys},
    search::{self, Found, Shelf},
    verify::TrustedKeys,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    failure::Result,
    identity::{At, User},
    socket::{self, Socket},
};

const MAX_LINE_BYTES: usize = 200;

#[derive(Deserialize)]
pub struct Ending {
    reason: String,
}

pub async fn search(
    user: User,
    at: At,
    Query(query): Query<search::Query>,
) -> Result<Json<Vec<Value>>> {
    let shelf = Shelf { client: &user.0.client, namespace: Some(&at.namespace), archive: None };
    let listed = |Found { recording, lines, .. }: Found| {
        let line = lines.first().map(|(_, line)| shorten(line, MAX_LINE_BYTES));
        json!({ "name": recording.name_any(), "spec": recording.spec, "isLive": recording.spec.is_live(), "line": line })
    };
    Ok(Json(shelf.search(&query).await?.into_iter().rev().map(listed).collect()))
}

pub async fn read(user: User, at: At) -> Result<Json<Value>> {
    let whole =
        Whole::read(&user.0.client, user.api::<Recording>(&at.namespace).get(&at.name).await?)
            .await?;
    let check = match keys(&user.0.client).await {
        Ok(keys) => {
            let finding = TrustedKeys::of(keys.into_iter().map(|it| it.spec.public_key))
                .check(&whole, Timestamp::now());
            json!({ "word": finding.in_words().0, "why": finding.in_words().1, "isFault": finding.is_fault() })
        }
        Err(failure) if failure.is(&[403]) => {
            json!({ "word": "unchecked", "why": "Checking it needs list on recordingkeys", "isFault": false })
        }
        Err(failure) => return Err(failure.into()),
    };
    let (events, damage) = whole.events();
    Ok(Json(
        json!({ "spec": whole.recording.spec, "asciicast": whole.asciicast(&events), "damage": damage, "check": check }),
    ))
}

pub async fn end(user: User, at: At, Json(Ending { reason }): Json<Ending>) -> Result<StatusCode> {
    live::end(&user.0.client, &user.api::<Recording>(&at.namespace).get(&at.name).await?, reason)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn watch(at: At, socket: Socket) -> Response {
    socket::serve(socket, async move |user, outbox, _| {
        let recording = user.api::<Recording>(&at.namespace).get(&at.name).await?;
        let (watch, left) =
            (Watch::begin(&user.0.client, &recording, None).await?, CancellationToken::new());
        // This work is dropped when the page closes, and the owner should hear of that at once.
        let (own, _watching) = (watch.clone(), left.clone().drop_guard());
        tokio::spawn(async move {
            left.cancelled().await;
            own.leave().await;
        });
        let (sender, mut receiver) = mpsc::channel(4);
        let show = async {
            while let Some(seen) = receiver.recv().await {
                match seen {
                    Seen::Began => outbox.send(json!({ "spec": recording.spec })).await,
                    Seen::Window(columns, rows) => {
                        outbox.send(json!({ "window": [columns, rows] })).await
                    }
                    Seen::Skipped => outbox.send(json!({ "skipped": true })).await,
                    Seen::Output(bytes) => outbox.send_bytes(bytes).await,
                }
            }
        };
        let why = tokio::join!(watch.follow(sender), show).0?;
        outbox.send(json!({ "ended": why })).await;
        Ok(())
    })
}
