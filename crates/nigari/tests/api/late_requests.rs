//! A way to the API server on which a test holds chosen requests back, as a stall would.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::header::HOST,
    response::Response,
};
use serde_json::json;
use tokio::{net::TcpListener, sync::watch};

use crate::{support::eventually, world::World};

/// Is shown each request as `METHOD PATH`.
pub trait Choice: FnMut(&str) -> bool + Send + 'static {}
impl<T: FnMut(&str) -> bool + Send + 'static> Choice for T {}

#[derive(Clone)]
pub struct Route {
    client: kube::Client,
    /// Has a manager take this route.
    pub flag: String,
    pub requests: Holds,
    pub answers: Holds,
}

#[derive(Clone, Default)]
pub struct Holds(Arc<Mutex<Vec<Barrier>>>);

struct Barrier {
    choice: Box<dyn Choice>,
    is_reached: watch::Sender<bool>,
}

/// What it has held goes on when this is dropped.
pub struct Hold {
    is_reached: watch::Receiver<bool>,
}

impl Route {
    pub async fn open(world: &World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let kubeconfig = json!({
            "clusters": [{ "name": "it", "cluster": { "server": server } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it" } }],
            "current-context": "it",
        });
        world.scratch.write("route", &kubeconfig.to_string());
        let route = Self {
            client: world.client.clone(),
            flag: format!("KUBECONFIG={}", world.scratch.path("route").display()),
            requests: Holds::default(),
            answers: Holds::default(),
        };
        let router = Router::new().fallback(forward).with_state(route.clone());
        tokio::spawn(async move { axum::serve(listener, router).await });
        route
    }
}

impl Holds {
    pub fn hold(&self, choice: impl Choice) -> Hold {
        let (sender, is_reached) = watch::channel(false);
        self.0.lock().unwrap().push(Barrier { choice: Box::new(choice), is_reached: sender });
        Hold { is_reached }
    }

    async fn pass(&self, request: &str) {
        let chosen = self.0.lock().unwrap().iter_mut().find_map(|it| {
            (!it.is_reached.is_closed() && (it.choice)(request)).then(|| it.is_reached.clone())
        });
        if let Some(is_reached) = chosen {
            is_reached.send_replace(true);
            is_reached.closed().await;
        }
    }
}

impl Hold {
    pub async fn until_reached(&self) {
        eventually("a request is held", async || self.is_reached.borrow().then_some(())).await;
    }
}

async fn forward(State(route): State<Route>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let line = format!("{} {}", head.method, head.uri.path());
    head.headers.remove(HOST);
    let body = to_bytes(body, usize::MAX).await.unwrap().into();
    route.requests.pass(&line).await;
    let answer = route.client.send(Request::from_parts(head, body)).await.unwrap();
    route.answers.pass(&line).await;
    answer.map(Body::new)
}
