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
type Choice = Box<dyn FnMut(&str) -> bool + Send>;

#[derive(Clone)]
pub struct Route {
    client: kube::Client,
    holds: Arc<Mutex<Vec<(Choice, watch::Sender<bool>)>>>,
}

/// The chosen requests go on when this is dropped.
pub struct Hold {
    is_reached: watch::Receiver<bool>,
}

impl Route {
    /// Starts a manager that takes a new route.
    pub async fn with_manager(world: &mut World) -> Self {
        let route = Self { client: world.client.clone(), holds: Arc::default() };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let router = Router::new().fallback(forward).with_state(route.clone());
        tokio::spawn(async move { axum::serve(listener, router).await });
        let kubeconfig = json!({
            "clusters": [{ "name": "it", "cluster": { "server": server } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it" } }],
            "current-context": "it",
        });
        world.scratch.write("route", &kubeconfig.to_string());
        world.start_manager(&format!("KUBECONFIG={}", world.scratch.path("route").display())).await;
        route
    }

    pub fn hold(&self, choice: impl FnMut(&str) -> bool + Send + 'static) -> Hold {
        let (sender, is_reached) = watch::channel(false);
        self.holds.lock().unwrap().push((Box::new(choice), sender));
        Hold { is_reached }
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
    let hold = route
        .holds
        .lock()
        .unwrap()
        .iter_mut()
        .find_map(|(choice, hold)| (!hold.is_closed() && choice(&line)).then(|| hold.clone()));
    if let Some(hold) = hold {
        hold.send_replace(true);
        hold.closed().await;
    }
    head.headers.remove(HOST);
    let body = to_bytes(body, usize::MAX).await.unwrap().into();
    route.client.send(Request::from_parts(head, body)).await.unwrap().map(Body::new)
}
