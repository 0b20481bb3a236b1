//! A plan of real AWS resources, as its approver reads it.

use serde_json::json;

use crate::{
    oracle::aws::Aws,
    support::{
        assert_has,
        browser::{Browser, ENTER, console},
    },
    world::{World, shared_kubeconfig},
};

/// `NEW` is `false` in the first commit, and `true` in the second.
const ROOT: &str = r#"
resource "aws_iam_policy" "reader" {
  name = "reader"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      NEW ? [{ Sid = "NoDeleting", Effect = "Deny", Action = ["s3:DeleteObject"], Resource = "*" }] : [],
      [{ Sid = "Objects", Effect = "Allow", Action = compact([NEW ? "s3:PutObject" : "", "s3:GetObject"]), Resource = "*" }],
      [for it in range(12) : { Sid = "Queue${it}", Effect = "Allow", Action = ["sqs:SendMessage"], Resource = "arn:aws:sqs:*:*:queue-${it}" }],
    )
  })
}
resource "aws_security_group" "web" {
  name = "web"
  tags = NEW ? { team = "shop" } : { owner = "ann" }
  dynamic "ingress" {
    for_each = NEW ? [22, 80, 443] : [80, 443]
    content {
      from_port   = ingress.value
      to_port     = ingress.value
      protocol    = "tcp"
      cidr_blocks = ["10.0.0.0/8"]
    }
  }
}
module "texts" {
  source = "./texts"
  is_new = NEW
}
"#;

const TEXTS: &str = r##"
variable "is_new" { type = bool }
resource "terraform_data" "server" {
  lifecycle { create_before_destroy = true }
  triggers_replace = {
    script   = "set -e\n${join("", [for it in range(9) : "step ${it}\n"])}${var.is_new ? "reboot" : "exit"}\n"
    values   = yamlencode({ image = "shop", replicas = var.is_new ? 3 : 2, zones = ["a", "b"] })
    comment  = "${var.is_new ? "#cloud-config" : "# plain"}\nsize: ${var.is_new ? 2 : 1}\n"
    order    = var.is_new ? "drop: a\ncopy: a\n" : "copy: a\ndrop: a\n"
    quoted   = "${var.is_new ? "on" : "\"on\""}: push\nname: a\n"
    spacing  = var.is_new ? "{\"a\": 1}" : "{\"a\":1}"
    precise  = "{\"n\":1234567890123456789012${var.is_new ? 4 : 3},\"s\":\"a${var.is_new ? "\u00a0" : " "}b\"}"
  }
}
"##;

#[tokio::test]
async fn policies_blocks_and_texts_are_compared_by_their_parts_and_can_be_filtered() {
    let Some(browser) = Browser::start().await else { return };
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let aws = Aws::start(&world.scratch).await;
    world
        .scratch
        .commit(&[("main.tf", &ROOT.replace("NEW", "false")), ("texts/main.tf", TEXTS)])
        .await;
    world.start_manager("--log-level=info").await;
    let env = aws.environment().into_iter().map(|(name, it)| json!({ "name": name, "value": it }));
    let pod = json!({ "spec": { "env": Vec::from_iter(env) } });
    let guard = json!({ "holdActions": ["replace", "delete"] });
    let app = world.automatic("app", json!({ "runnerPodTemplate": pod, "guard": guard })).await;
    // The provider is slow to start, so each of its runs gets a wait of its own.
    app.until("it has planned", |status| status.last_plan_at.is_some()).await;
    app.until_ready().await;
    world.scratch.commit(&[("main.tf", &ROOT.replace("NEW", "true"))]).await;
    let (_console, url) = console(&world.kubeconfig, &format!("-n {}", world.name)).await;
    browser.visit(&url).await;
    browser.click("awaits approval").await;

    let page = browser.until("aws_iam_policy.reader").await;
    browser.audit("plan").await;
    for shown in [
        "+/− REPLACE",
        "Forced by triggers_replace",
        "+Effect: \"Deny\"",
        "~Action: [\n+\"s3:PutObject\"\n\"s3:GetObject\"\n]\nEffect: \"Allow\"",
        "…12 unchanged",
        "+ingress[0].from_port\t22",
        "−tags.owner",
        "+tags.team",
        "…7 unchanged lines\nstep 6\nstep 7\nstep 8\n−exit\n+reboot",
        "~replicas: 2 → 3",
        "−# plain\n−size: 1\n+#cloud-config",
        "−copy: a\ndrop: a\n+copy: a",
        "+on: push\nname: a\n−\"on\": push",
        "The JSON means the same",
        "12345678901234567890123 → 12345678901234567890124",
        "\"a b\" → \"a\\u00a0b\"",
    ] {
        assert_has(&page, shown);
    }
    // What has only moved down a list is not shown as changed.
    assert!(!page.contains("\t443") && !page.contains("queue-3"), "{page}");

    browser.press(&format!("/putobject{ENTER}")).await;
    assert!(!browser.until("leave 1 of 3 changes").await.contains("aws_security_group"));
    browser.back().await;
    browser.click("update 2").await;
    browser.until("leave 2 of 3 changes").await;
    browser.choose("module", "module.texts").await;
    browser.until("leave 0 of 3 changes").await;
    browser.click("Approve this plan").await;
    browser.until("Your filters hide a part of this plan").await;
    assert!(!aws.changes().contains_key("iam CreatePolicyVersion"));
    browser.finish("reading").await;
}

#[tokio::test]
async fn a_plan_for_spec_destroy_says_that_it_destroys_everything() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::start().await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    app.edit(json!({ "destroy": true, "approvePlan": "" })).await;
    let (_console, url) = console(&world.kubeconfig, &format!("-n {}", world.name)).await;
    browser.visit(&url).await;
    browser.click("awaits approval").await;
    assert_has(
        &browser.until("destroys everything, because spec.destroy is set").await,
        "− DELETE",
    );
    browser.finish("destroy").await;
}
