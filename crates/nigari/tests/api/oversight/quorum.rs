//! Several approvers, rejections, and the record of both.

use nigari_api::Approval;
use serde_json::{Value, json};

use crate::{
    support::{
        assert_has,
        browser::{Browser, console},
        kubectl,
        oversight::{Person, impose},
        plane::Plane,
        space::ready,
        write_files,
    },
    world::{LEDGER, World, shared_kubeconfig},
};

async fn commit_as(world: &World, author: &str, file: &str, text: &str) {
    write_files(&world.scratch.path("repo"), &[(file, text)]);
    world.scratch.git("add --all").await;
    world.scratch.git(&format!("-c user.email={author} commit --quiet --message change --trailer Co-authored-by:<eve@example.com>")).await;
}

#[tokio::test]
async fn a_plan_needs_two_people_from_the_groups_who_wrote_none_of_its_commits() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let (plane, archive) = (Plane::at(&world.kubeconfig).await, world.scratch.path("archive"));
    std::fs::create_dir(&archive).unwrap();
    world.scratch.write("keys", &"ab".repeat(32));
    let archive = format!("--archive-url={}", archive.display());
    commit_as(&world, "bo@example.com", "main.tf", "").await;
    impose(
        &plane,
        &world,
        json!({ "guard": { "approval": { "count": 2, "groups": ["ops"], "notAuthor": true } } }),
    )
    .await;
    world
        .start_manager(&format!(
            "{archive} --archive-key-file={}",
            world.scratch.path("keys").display()
        ))
        .await;
    let app = world.app(json!({ "approvePlan": "auto", "force": true, "suspend": false })).await;
    app.until("it is settled", |it| it.settled_revision.is_some()).await;

    // Someone else's commit lies on top of the change.
    app.edit(json!({ "suspend": true })).await;
    commit_as(&world, "ann@example.com", "main.tf", LEDGER).await;
    commit_as(&world, "fay@example.com", "README", "").await;
    app.edit(json!({ "suspend": false })).await;
    let plan = app.until_pending(None).await;
    app.annotate("nigari.dev/approve-plan", &plan).await;

    for line in [
        "role approve --verb=get,list,watch,create,delete --resource=terraforms,approvals,planviews",
        "rolebinding approve --role=approve --group=ops --group=dev",
    ] {
        plane.kubectl(&format!("-n {} create {line}", world.name)).await;
    }
    let person =
        async |user, group| Person::new(&plane, &world, &world.scratch.path(""), user, group).await;
    let (bo, cy) = (person("bo@example.com", "ops").await, person("=cy@example.com", "ops").await);
    for (user, group, why) in [
        ("oidc:Ann@example.com", "ops", "they are an author"),
        ("eve@example.com", "ops", "they are an author"),
        ("di@example.com", "dev", "it names none of the groups"),
        ("gil", "ops", "may be the same person"),
    ] {
        assert_has(&person(user, group).await.types(1, "approve app").await, why);
    }
    let object = app.get().await;
    let mut forged = Approval::of(
        &object,
        object.status.as_ref().unwrap().plan.saved.as_ref().unwrap(),
        "di@example.com",
    );
    forged.spec.groups.push("ops".into());
    let path = format!("/apis/nigari.dev/v1alpha1/namespaces/{}/approvals", world.name);
    assert_has(
        &plane
            .as_user("di@example.com", &["dev"])
            .send("POST", &path, &json!(forged))
            .await
            .unwrap_err()
            .message,
        "only your own groups",
    );
    for _ in 0..2 {
        assert_has(
            &bo.types(0, "approve app").await,
            "has 1 of 2 approvals (bo@example.com); others in ops may give one, except ann@example.com, eve@example.com, fay@example.com",
        );
    }

    cy.types(0, "reject app --reason not-on-a-Friday").await;
    assert_has(
        &app.until_stalled("PlanRejected").await,
        "is rejected by =cy@example.com: not-on-a-Friday.",
    );
    assert_has(&bo.types(1, "approve app").await, "until they withdraw that");
    let rejection = "-o=jsonpath={.items[?(@.spec.rejection)].metadata.name}";
    let rejection = plane.kubectl(&format!("-n {} get approvals {rejection}", world.name)).await;
    let removal =
        format!("-n {} delete approval {rejection} --as=bo@example.com --as-group=ops", world.name);
    let refusal = kubectl(&world.kubeconfig, &removal, "").await.unwrap_err();
    assert_has(&refusal, "only =cy@example.com may withdraw this rejection");
    assert_eq!(cy.types(0, "withdraw app").await, "Withdrew the rejection of =cy@example.com.\n");
    assert_has(
        &ready(&app.until_reason("TerraformPlannedWithChanges").await).message,
        "has 1 of 2 approvals",
    );
    assert_eq!(world.scratch.ledger(), [""; 0]);
    cy.types(0, "approve app --wait").await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);

    // The archive still has it once the cluster does not.
    for run in app.runs().await {
        world.delete::<nigari_api::Run>(run.metadata.name.as_ref().unwrap()).await;
    }
    let export = async || {
        Some(world.exits(0, &format!("audit --since 1h {archive}")).await)
            .filter(|it| !it.is_empty())
    };
    let entry: Value =
        serde_json::from_str(&crate::support::eventually("it is archived", export).await).unwrap();
    assert_eq!(entry["approvers"], json!(["=cy@example.com", "bo@example.com"]));
    assert_eq!(
        [&entry["plan"], &entry["planDigest"], &entry["result"]],
        [&plan, &forged.spec.digest, "Applied"]
    );
    assert_eq!(entry["revision"], world.scratch.revision().await);
    assert_has(
        &world.exits(0, &format!("audit -o csv {archive}")).await,
        ",'=cy@example.com; bo@example.com,",
    );
    assert_eq!(world.exits(0, &format!("audit --until 2020-01-01 {archive}")).await, "");
}

#[tokio::test]
async fn the_console_shows_steps_and_the_quorum_and_rejects() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::start().await;
    let result = r#"echo '{"findings": [{"resource": "terraform_data.entry", "message": "<b>odd</b>"}]}' >$NIGARI_RESULT"#;
    let steps = json!([{ "name": "scan", "when": "afterPlan", "command": ["sh", "-c", result] }]);
    let app = world.app(json!({ "steps": steps, "guard": { "approval": { "count": 2 } } })).await;
    app.until_pending(None).await;
    let (_console, url) = console(&world.kubeconfig, &format!("-n {}", world.name)).await;
    browser.visit(&url).await;
    browser.until("0 of 2 approvals").await;
    browser.click("Needs approval").await;
    assert_has(&browser.until("Any other approver may approve").await, "scan: <b>odd</b>");
    for button in ["Approve this plan", "Approve"] {
        browser.click(button).await;
    }
    browser.until("Withdraw mine").await;
    browser.click("Reject this plan").await;
    browser.until("Reason").await;
    browser.evaluate("(it => { it.value = 'too odd'; it.dispatchEvent(new Event('input')) })(document.querySelector('dialog input'))").await;
    browser.until_true("!document.querySelector('dialog .danger').disabled").await;
    browser.click("Reject").await;
    browser.until("A rejected plan cannot be approved").await;
    assert_has(&app.until_stalled("PlanRejected").await, "too odd");
    browser.finish("rejected").await;
}
