//! The end of a login, on a console with two replicas.

use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use serde_json::{Value, json};

use crate::{
    support::{
        browser::{Browser, ENTER, console},
        eventually,
    },
    world::{VIEW, World, shared_kubeconfig},
};

/// What somebody has who has copied a login out of a browser.
struct Copy {
    cookie: String,
    sealed: String,
}

impl Copy {
    fn post(url: &str) -> reqwest::RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        client
            .post(format!("{url}api/session"))
            .header("origin", url.trim_end_matches('/'))
            .header("content-type", "application/json")
    }

    async fn of_new_login(url: &str, token: &str) -> Self {
        let answer =
            Self::post(url).body(json!({ "token": token }).to_string()).send().await.unwrap();
        let cookie =
            answer.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
        let body: Value = serde_json::from_slice(&answer.bytes().await.unwrap()).unwrap();
        Self { cookie, sealed: body["sealed"].as_str().unwrap().to_owned() }
    }

    async fn send(&self, url: &str, method: &str) -> Value {
        let request =
            Self::post(url).header("cookie", &self.cookie).header("nigari-method", method);
        let answer = request
            .body(format!("{}\n", self.sealed))
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
        serde_json::from_slice(&answer.bytes().await.unwrap()).unwrap_or_default()
    }

    async fn is_known_at(&self, url: &str) -> bool {
        self.send(url, "GET").await["user"].is_object()
    }
}

#[tokio::test]
async fn a_logout_holds_on_every_replica_and_a_page_says_why_its_login_has_ended() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::without_manager(shared_kubeconfig().await).await;
    world.put::<ConfigMap>("logouts", json!({})).await;
    let flags = format!("--shared --logouts {}/logouts", world.name);
    let ((mut first, one), (_second, two)) =
        (console(&world.kubeconfig, &flags).await, console(&world.kubeconfig, &flags).await);
    let token = world.account("ann", &[VIEW]).await;
    let (ended, other) =
        (Copy::of_new_login(&one, &token).await, Copy::of_new_login(&one, &token).await);
    assert!(ended.is_known_at(&two).await);
    ended.send(&one, "DELETE").await;
    eventually("the other replica knows", async || (!ended.is_known_at(&two).await).then_some(()))
        .await;
    let (_third, three) = console(&world.kubeconfig, &flags).await;
    assert!(
        !ended.is_known_at(&one).await
            && !ended.is_known_at(&three).await
            && other.is_known_at(&three).await
    );

    world.app(json!({})).await;
    let log_in = async |url: &str, token: &str| {
        browser.visit(&format!("{url}objects/{}/app/runs", world.name)).await;
        browser.fill("token", &format!("{token}{ENTER}")).await;
        browser.until("No runs yet").await;
    };
    log_in(&one, &token).await;
    browser.evaluate("!!(window.tab = open(location.href))").await;
    browser.until_true("tab.document.body.innerText.includes('No runs yet')").await;
    browser.click("Log out").await;
    browser.until_true("tab.document.body.innerText.includes('You have logged out')").await;
    browser.evaluate("tab.close()").await;

    log_in(&one, &token).await;
    first.kill().await.unwrap();
    browser.click("Log out").await;
    browser.until("This browser has forgotten your login").await;

    log_in(&two, &token).await;
    world.delete::<ServiceAccount>("ann").await;
    browser.until("Log in to Nigari").await;
    browser.until("no longer accepts your token").await;
    browser.finish("logout").await;
}
