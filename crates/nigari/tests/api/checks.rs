//! Webhooks, health checks and events, against servers of the test's own.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, Uri},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    support::{
        assert_has, eventually, https,
        space::{condition, ready},
    },
    world::{LEDGER, World, text},
};

/// Records what it is sent, and gives one answer. A null answer is an error.
#[derive(Clone, Default)]
pub struct Service {
    heard: Arc<Mutex<Vec<(String, Value)>>>,
    answer: Arc<Mutex<Value>>,
}

impl Service {
    fn routes(&self) -> Router {
        let hear = async |State(service): State<Self>, uri: Uri, body: String| {
            service
                .heard
                .lock()
                .unwrap()
                .push((uri.path().to_owned(), serde_json::from_str(&body).unwrap_or_default()));
            match service.answer.lock().unwrap().clone() {
                Value::Null => Err((StatusCode::SERVICE_UNAVAILABLE, "private body")),
                answer => Ok(Json(answer)),
            }
        };
        Router::new().fallback(hear).layer(DefaultBodyLimit::disable()).with_state(self.clone())
    }

    pub async fn start(answer: Value) -> (Self, SocketAddr) {
        let (service, listener) =
            (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let address = listener.local_addr().unwrap();
        service.answer(answer);
        tokio::spawn(axum::serve(listener, service.routes()).into_future());
        (service, address)
    }

    pub fn answer(&self, answer: Value) {
        *self.answer.lock().unwrap() = answer;
    }

    pub fn heard(&self, path: &str) -> Vec<Value> {
        self.heard
            .lock()
            .unwrap()
            .iter()
            .filter(|(at, _)| at == path)
            .map(|(_, body)| body.clone())
            .collect()
    }
}

pub fn hook(url: String, payload: &str) -> Value {
    json!({ "stage": "post-planning", "url": url, "payloadType": payload, "testExpression": " ${{ .ok }}\n", "errorMessageTemplate": "No: ${{ .why }}" })
}

#[tokio::test]
async fn webhooks_get_each_payload_even_of_a_large_plan_and_can_stop_it() {
    let big = "resource \"terraform_data\" \"big\" { input = format(\"%3000000s\", \"x\") }";
    let world = World::with(&format!("{LEDGER}{big}"), "").await;
    let (service, address) = Service::start(json!({ "ok": false, "why": "hunter2 is weak" })).await;
    world.put_secret("vars", json!({ "text": "hunter2" })).await;
    let mut hooks = ["SpecAndPlan", "SpecOnly", "PlanOnly", "PlanOnly"]
        .map(|kind| hook(format!("http://{address}/{kind}"), kind));
    hooks[3]["enabled"] = false.into();
    let app = world.automatic("app", json!({ "webhooks": hooks, "retryInterval": "1h", "varsFrom": [{ "kind": "Secret", "name": "vars" }] })).await;
    let status = app.until_reason("PostPlanningWebhookFailed").await;
    assert_eq!(ready(&status).message, "No: (sensitive) is weak");
    assert!(
        condition(&status, "Plan").unwrap().status == "False"
            && status.last_planned_revision.is_some()
    );
    for (answer, complaint) in [(json!(null), "503"), (json!({ "ok": "maybe" }), "none of true")] {
        service.answer(answer);
        assert_has(&ready(&app.reconcile().await).message, complaint);
    }
    assert_eq!((world.scratch.ledger().len(), service.heard("/SpecOnly").len()), (0, 0));

    service.answer(json!({ "ok": "yes" }));
    assert_eq!(ready(&app.reconcile().await).status, "True");
    let [both, spec, plan] =
        ["/SpecAndPlan", "/SpecOnly", "/PlanOnly"].map(|path| service.heard(path).pop().unwrap());
    assert!(plan.to_string().len() > 6_000_000);
    assert!(both["status"]["tfplan"] == plan && both["status"].as_object().unwrap().len() == 1);
    assert!(
        spec.get("status").is_none() && spec["spec"] == both["spec"] && spec["kind"] == "Terraform"
    );
    app.reconcile().await;
    assert_eq!(service.heard("/PlanOnly").len(), 2);
}

#[tokio::test]
async fn a_webhook_is_trusted_through_its_hosts_certificates_and_only_listed_networks_are_called() {
    let mut world = World::with(LEDGER, "--check-networks=127.0.0.2/32").await;
    let now = jiff::Timestamp::now();
    let authority = nigari_pki::Authority::generate(now).unwrap();
    let identity =
        authority.issue_server(&["127.0.0.1"], now, std::time::Duration::from_hours(1)).unwrap();
    let (service, listener) = (Service::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let hooks = [hook(format!("https://{}/", listener.local_addr().unwrap()), "SpecOnly")];
    service.answer(json!({ "ok": true }));
    tokio::spawn(https::serve(listener, identity.certificate, identity.key, service.routes()));
    let app = world.app(json!({ "webhooks": hooks, "retryInterval": "1h" })).await;
    assert_has(
        &ready(&app.until_reason("PostPlanningWebhookFailed").await).message,
        "--check-networks",
    );

    world.kill_manager().await;
    world
        .start_manager(&format!(
            "--post-planning-cert-dir={}",
            world.scratch.path("certs").display()
        ))
        .await;
    assert_has(&ready(&app.reconcile().await).message, "certificate");
    assert_eq!(service.heard("/").len(), 0);
    world.scratch.write("certs/127.0.0.1/ca.crt", authority.certificate());
    assert!(app.reconcile().await.plan.pending.is_some());
}

#[tokio::test]
async fn health_checks_read_outputs_follow_every_run_and_decide_ready() {
    let world = World::start().await;
    let (service, address) = Service::start(json!(null)).await;
    let checks = json!([
        { "name": "port", "type": "tcp", "address": "${{ .text }}" },
        { "name": "page", "type": "http", "url": "http://${{ .text }}/health" },
    ]);
    let app = world.automatic("app", json!({ "vars": text(&address.to_string()), "healthChecks": checks, "retryInterval": "1s", "interval": "1s" })).await;
    let status = app.until_reason("HealthChecksFailed").await;
    assert_eq!(
        ready(&status).message,
        "Health check page failed: the answer was 503 Service Unavailable"
    );
    assert!(
        condition(&status, "HealthCheck").unwrap().status == "False"
            && status.last_applied_revision.is_some()
    );
    service.answer(json!({}));
    assert_eq!(
        condition(&app.until_ready().await, "HealthCheck").unwrap().reason,
        "HealthChecksSucceed"
    );
    service.answer(json!(null));
    app.until_reason("HealthChecksFailed").await;

    // Bound, so that nothing else can take the port, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    app.edit(json!({ "vars": text(&closed.local_addr().unwrap().to_string()) })).await;
    app.until("the port fails", |it| ready(it).message.starts_with("Health check port failed"))
        .await;
}

#[tokio::test]
async fn events_are_posted_as_flux_expects_them() {
    let (service, address) = Service::start(json!({})).await;
    let world = World::with(
        LEDGER,
        &format!("--events-addr=http://{address}/ --console-url=https://n.example.com"),
    )
    .await;
    world.automatic("app", json!({})).await;
    world.named("bad", json!({ "path": "absent" })).await;
    world.named("manual", json!({})).await;
    let find = async |reason: &str| {
        eventually(reason, async || {
            service.heard("/").into_iter().find(|it| it["reason"] == reason)
        })
        .await
    };
    let event = find("TerraformAppliedSucceed").await;
    let about = &event["involvedObject"];
    assert_eq!(
        [&about["kind"], &about["name"], &about["namespace"]],
        ["Terraform", "app", &world.name]
    );
    assert_eq!([&event["severity"], &event["reportingController"]], ["info", "tf-controller"]);
    assert_eq!(
        event["metadata"]["infra.contrib.fluxcd.io/revision"],
        world.scratch.revision().await
    );
    assert_eq!(find("ArtifactFailed").await["severity"], "error");
    assert_eq!(
        find("PlanAwaitsApproval").await["metadata"]["infra.contrib.fluxcd.io/link"],
        format!("https://n.example.com/objects/{}/manual/plan", world.name)
    );
}
