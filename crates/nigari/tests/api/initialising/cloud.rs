//! A stand-in for the API behind `cloud` and `backend "remote"`, written from the engine's source.
//! It keeps states for the organization `o`, and leaves the running to the engine.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    extract::Query,
    http::{Method, StatusCode, Uri},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub const HOST: &str = "cloud.test";

#[derive(Default)]
struct Workspace {
    tags: Vec<String>,
    state: Option<Value>,
}

#[derive(Clone)]
pub struct Cloud {
    url: String,
    workspaces: Arc<Mutex<BTreeMap<String, Workspace>>>,
}

impl Cloud {
    /// Starts with these workspaces, each a name and a tag.
    pub async fn start(workspaces: &[(&str, &str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let workspaces = workspaces.iter().map(|&(name, tag)| {
            (name.to_owned(), Workspace { tags: vec![tag.to_owned()], state: None })
        });
        let cloud = Self {
            url: format!("http://{}/api/v2/", listener.local_addr().unwrap()),
            workspaces: Arc::new(Mutex::new(workspaces.collect())),
        };
        let served = cloud.clone();
        let serve = async move |method: Method, uri: Uri, body: Bytes| {
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let missing = (StatusCode::NOT_FOUND, json!({ "errors": [{ "title": "not found" }] }));
            let (status, answer) = served.answer(&method, &uri, &body).unwrap_or(missing);
            (status, [("TFP-API-Version", "2.6")], answer.to_string())
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
        cloud
    }

    /// Leads the engine here, with a token.
    pub fn cli_config(&self) -> String {
        format!(
            "host \"{HOST}\" {{\n services = {{\n \"tfe.v2\" = \"{0}\"\n \"tfe.v2.1\" = \"{0}\"\n }}\n}}\n\
             credentials \"{HOST}\" {{\n token = \"cloud-token\"\n}}\n",
            self.url
        )
    }

    /// The output `result` of each workspace that has one.
    pub fn results(&self) -> Value {
        let workspaces = self.workspaces.lock().unwrap();
        Value::from_iter(workspaces.iter().filter_map(|(name, workspace)| {
            Some((name, workspace.state.as_ref()?.pointer("/outputs/result/value")?.clone()))
        }))
    }

    fn answer(&self, method: &Method, uri: &Uri, body: &Value) -> Option<(StatusCode, Value)> {
        let mut workspaces = self.workspaces.lock().unwrap();
        let path = Vec::from_iter(uri.path().strip_prefix("/api/v2/")?.split('/'));
        let (given, id) = (&body["data"]["attributes"], |id: &str| id.replacen("ws-", "", 1));
        let item = |kind, attributes| json!({ "type": kind, "id": "1", "attributes": attributes });
        let data = match (method.as_str(), &path[..]) {
            (_, ["ping"]) => Value::Null,
            (_, ["organizations", "o", "entitlement-set"]) => {
                item("entitlement-sets", json!({ "operations": false, "state-storage": true }))
            }
            ("GET", ["organizations", "o", "workspaces"]) => {
                let Query(query) = Query::<HashMap<String, String>>::try_from_uri(uri).ok()?;
                let found = workspaces.iter().filter(|(name, it)| {
                    query.get("search[tags]").is_none_or(|tag| it.tags.contains(tag))
                        && query.get("search[name]").is_none_or(|part| name.contains(part))
                });
                found.map(|(name, it)| it.shown(name)).collect()
            }
            ("POST", ["organizations", "o", "workspaces"]) => {
                let tags = body["data"]["relationships"]["tags"]["data"].as_array();
                let tags = tags.into_iter().flatten().map(|it| it["attributes"]["name"].as_str());
                let made =
                    Workspace { tags: tags.flatten().map(Into::into).collect(), state: None };
                let name = given["name"].as_str()?;
                workspaces.entry(name.to_owned()).or_insert(made).shown(name)
            }
            (_, ["organizations", "o", "workspaces", name]) => workspaces.get(*name)?.shown(name),
            (_, ["workspaces", it] | ["workspaces", it, "actions", _]) => {
                workspaces.get(&id(it))?.shown(&id(it))
            }
            ("POST", ["workspaces", it, "state-versions"]) => {
                // With this answer, the engine sends the state inline.
                let Some(state) = given["state"].as_str() else {
                    let error = json!({ "title": "param is missing or the value is empty: state" });
                    return Some((StatusCode::UNPROCESSABLE_ENTITY, json!({ "errors": [error] })));
                };
                workspaces.get_mut(&id(it))?.state =
                    serde_json::from_slice(&STANDARD.decode(state).ok()?).ok();
                item("state-versions", json!({}))
            }
            (_, ["workspaces", it, "current-state-version"]) => {
                workspaces.get(&id(it))?.state.as_ref()?;
                let link = format!("{}states/{it}", self.url);
                item("state-versions", json!({ "hosted-state-download-url": link }))
            }
            // Without a type, the engine reads the outputs from the state.
            (_, ["workspaces", _, "current-state-version-outputs"]) => {
                json!([item("state-version-outputs", json!({ "name": "result" }))])
            }
            (_, ["states", it]) => {
                return Some((StatusCode::OK, workspaces.get(&id(it))?.state.clone()?));
            }
            _ => return None,
        };
        let page = json!({ "pagination": { "current-page": 1, "total-pages": 1 } });
        Some((StatusCode::OK, json!({ "data": data, "meta": page })))
    }
}

impl Workspace {
    fn shown(&self, name: &str) -> Value {
        json!({ "type": "workspaces", "id": format!("ws-{name}"), "attributes": {
            "name": name, "tag-names": self.tags, "execution-mode": "local", "terraform-version": "latest",
        } })
    }
}
