//! What applies have really done: each provisioner calls this server, which can make it wait.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use axum::{Router, extract::Path, routing::get};
use tokio::{net::TcpListener, sync::watch};

pub struct Effects {
    address: SocketAddr,
    calls: Arc<Mutex<Vec<(String, u32)>>>,
    held: watch::Sender<Option<String>>,
}

impl Effects {
    pub async fn serve(host: IpAddr) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let (calls, held) = (Arc::default(), watch::Sender::new(None));
        let effects = Self { address: listener.local_addr().unwrap(), calls, held };
        let (calls, mut held) = (effects.calls.clone(), effects.held.subscribe());
        let note = async move |Path((name, round)): Path<(String, u32)>| {
            calls.lock().unwrap().push((name.clone(), round));
            let _ = held.wait_for(|it| it.as_ref() != Some(&name)).await;
        };
        let routes = Router::new().route("/{name}/{round}/info/refs", get(note));
        tokio::spawn(axum::serve(listener, routes).into_future());
        effects
    }

    /// A module whose apply of each new `round` calls once. Git is the image's only HTTP client.
    pub fn module(&self, name: &str, round: u32) -> String {
        let address = self.address;
        format!(
            r#"
variable "word" {{ default = "none" }}
resource "terraform_data" "lasting" {{ input = var.word }}
resource "terraform_data" "it" {{
  triggers_replace = {round}
  provisioner "local-exec" {{ command = "git ls-remote http://{address}/{name}/{round} || true" }}
}}
output "word" {{ value = terraform_data.lasting.id }}
"#
        )
    }

    /// Keeps the applies of this object from ending, until another or none is named.
    pub fn hold(&self, name: Option<&str>) {
        self.held.send_replace(name.map(str::to_owned));
    }

    /// The round of each apply that the object has begun.
    pub fn of(&self, name: &str) -> Vec<u32> {
        self.calls.lock().unwrap().iter().filter(|it| it.0 == name).map(|it| it.1).collect()
    }
}
