//! The web console.
//!
//! It stores only which logins have ended, and has no other right in the cluster: each request reaches the API server as the
//! user who made it, whom `identity` determines. The front end is in `../web`.

mod access;
mod actions;
mod archived;
mod failure;
mod fleet;
mod history;
mod identity;
mod login;
mod logouts;
mod mirror;
mod object;
mod oidc;
mod page;
mod port;
mod pulse;
mod recordings;
mod refreshes;
mod relay;
mod renewal;
mod sealed;
mod sets;
mod shells;
mod socket;
mod summary;
mod terminals;
mod wording;

use std::{io, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    extract::DefaultBodyLimit,
    middleware,
    routing::{delete, get, post},
};
pub use logouts::LogoutList;
use nigari_archive::Archive;
use nigari_client::Connected;
pub use oidc::Oidc;
pub use page::OBSTACLE;
pub use reqwest::Certificate;
use tokio::net::TcpListener;
use url::Url;

use self::identity::ConsoleState;

const MAX_BODY_BYTES: usize = 32 << 10;

/// Whom the console serves.
#[expect(clippy::large_enum_variant, reason = "there is only one")]
pub enum Audience {
    /// One local user. Anyone with the token acts through this connection. Loopback only.
    One(Connected),
    /// Users who log in with their own tokens.
    Many {
        /// The cluster.
        cluster: Connected,
        /// The console's external URL, if known.
        url: Option<Url>,
        /// How they log in, besides pasting a token.
        oidc: Option<Oidc>,
        /// Where replicas tell each other of logouts. Only this is used with the connection's credentials.
        logouts: Option<LogoutList>,
    },
}

/// A console that is ready to serve.
pub struct Console {
    listener: TcpListener,
    console: Arc<ConsoleState>,
    /// Where to point a browser. For [`Audience::One`], it has the token.
    pub url: String,
}

impl Console {
    /// Listens at `address`.
    pub async fn bind(
        address: SocketAddr,
        audience: Audience,
        archive: Option<Archive>,
    ) -> Result<Self> {
        ensure!(
            OBSTACLE.is_empty(),
            "this nigari was built without its console, because {OBSTACLE}, and build it again"
        );
        ensure!(
            address.ip().is_loopback() || matches!(audience, Audience::Many { .. }),
            "{address} is not on loopback, and the console would act there with your credentials; add --shared to have people log in"
        );
        let listener = match &audience {
            Audience::One(user) if address.port() == 0 => {
                port::listen_as_usual(address, &user.cluster_name).await
            }
            _ => nigari_base::probes::listen(address).await,
        };
        let listener = listener.with_context(|| format!("failed to listen on {address}"))?;
        let console = ConsoleState::new(audience, archive)?;
        console.logouts.load().await?;
        Ok(Self {
            url: console.entrance(listener.local_addr()?),
            listener,
            console: Arc::new(console),
        })
    }

    /// Serves until it is dropped.
    pub async fn serve(self) -> io::Result<()> {
        let object = Router::new()
            .route("/watch", get(object::watch))
            .route("/plan", get(object::plan))
            .route("/outputs", get(object::outputs))
            .route("/state", get(history::versions))
            .route("/state/differences", get(history::differences))
            .route("/events", get(history::events))
            .route("/archived-runs", get(archived::runs))
            .route("/archived-runs/{run}/log", get(archived::log))
            .route("/approve", post(actions::approve))
            .route("/withdraw", post(actions::withdraw))
            .route("/reject", post(actions::reject))
            .route("/recover", post(actions::recover))
            .route("/reconcile", post(actions::reconcile))
            .route("/suspend", post(actions::suspend))
            .route("/resume", post(actions::resume))
            .route("/cancel", post(actions::cancel))
            .route("/shell", get(shells::break_glass));
        let api = Router::new()
            .route("/session", get(login::session).post(login::with_token).delete(login::log_out))
            .route("/session/callback", post(login::finish))
            .route(
                "/session/renewal",
                post(login::renew).layer(DefaultBodyLimit::max(sealed::MAX_SEALED_BYTES)),
            )
            .route("/fleet", get(fleet::watch))
            .nest("/objects/{namespace}/{name}", object)
            .route("/sets/{namespace}/{name}", get(sets::grid))
            .route("/sets/{namespace}/{name}/promote", post(sets::promote))
            .route("/runs/{namespace}/{name}/log", get(object::log))
            .route("/terminals/{namespace}", get(terminals::list).post(terminals::open))
            .route("/terminals/{namespace}/{name}", delete(terminals::close))
            .route("/terminals/{namespace}/{name}/shell", get(shells::terminal))
            .route("/access", get(access::waiting))
            .route("/access/{namespace}", get(access::list).post(access::ask))
            .route("/access/{namespace}/{name}/decide", post(access::decide))
            .route("/access/{namespace}/{name}/terminal", post(access::open))
            .route("/recordings/{namespace}", get(recordings::search))
            .route("/recordings/{namespace}/{name}", get(recordings::read))
            .route("/recordings/{namespace}/{name}/watch", get(recordings::watch))
            .route("/recordings/{namespace}/{name}/end", post(recordings::end))
            .fallback(async || failure::Failure::new(404, "There is no such route"));
        let routes = Router::new()
            .nest("/api", api)
            .route("/auth/login", get(login::begin))
            .route("/assets/{name}", get(page::asset))
            .route("/healthz", get(async || "ok\n"))
            .fallback(get(page::index))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(self.console.clone());
        // Unpacking changes the method, so it must come before routing.
        let routes = Router::new()
            .fallback_service(routes)
            .layer(middleware::from_fn_with_state(self.console.clone(), sealed::unpack))
            .layer(middleware::from_fn_with_state(self.console.clone(), page::guard));
        let listener = axum::serve::ListenerExt::tap_io(self.listener, |stream| {
            drop(stream.set_nodelay(true))
        });
        tokio::select! {
        served = axum::serve(listener, routes) => served,
        never = self.console.logouts.follow() => match never {},
        }
    }
}
