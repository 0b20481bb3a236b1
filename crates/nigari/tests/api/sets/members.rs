//! Members that come, are taken over, are edited and go.

use k8s_openapi::api::{
    core::v1::Secret,
    rbac::v1::{Role, RoleBinding},
};
use kube::ResourceExt;
use nigari_api::{
    Terraform, TerraformSet,
    names::{MEMBERSHIP, SET},
};
use serde_json::json;

use super::{member, message, put_set, saying, two_stages, until_set, until_set_has, world_with};
use crate::{
    support::{assert_has, eventually, plane::with_crds},
    terminals::garden::control_plane,
    world::World,
};

#[tokio::test]
async fn a_new_directory_joins_and_a_bad_one_stops_nobody_else() {
    let module = saying("unset");
    let files = [
        ("stacks/a/main.tf", &*module),
        ("stacks/a/stack.yaml", "text: 1.10"),
        ("stacks/b/main.tf", &module),
        ("stacks/b/stack.yaml", ""),
    ];
    let world = world_with(&files, "").await;
    let template = json!({
        "interval": "1h", "path": "<< .path >>", "approvePlan": "auto", "changeDetection": { "skip": "Always" },
        "vars": [{ "name": "text", "value": "<< .text >>" }],
    });
    let mut spec = json!({
        "git": { "url": world.scratch.url(), "interval": "1s" },
        "generators": [{ "files": { "include": ["stacks/*/stack.yaml"] } }],
        "template": { "metadata": { "name": "<< .name >>" }, "spec": template },
    });
    put_set(&world, &spec).await;
    let status = until_set(&world, "InvalidMember", &world.scratch.revision().await).await;
    assert_has(
        message(&status),
        "stacks/b/stack.yaml (b): spec.vars[0].value: the key text is missing",
    );
    world.scratch.until_ledger(&["apply 1.10"]).await;

    let revision = world
        .scratch
        .commit(&[("stacks/b/stack.yaml", "text: b"), ("stacks/a/stack.yaml", "text: [")])
        .await;
    world.scratch.until_ledger(&["apply 1.10", "apply b"]).await;
    let status = until_set(&world, "InvalidMember", &revision).await;
    assert_eq!((status.errors.len(), status.gone.len()), (1, 0));

    // The set puts back what it has written, and leaves the rest.
    let b = member(&world, "b");
    b.edit(json!({ "interval": "5h", "retryInterval": "7s" })).await;
    let spec_now = eventually("the edit is undone", async || {
        Some(b.get().await.spec).filter(|it| it.interval == "1h")
    })
    .await;
    assert_eq!(spec_now.retry_interval.as_deref(), Some("7s"));

    spec["generators"][0]["files"]["include"] = json!(["["]);
    put_set(&world, &spec).await;
    assert_has(message(&until_set(&world, "GeneratorFailed", &revision).await), "not a valid glob");
    assert_eq!(world.list::<Terraform>("").await.len(), 2);
    assert_eq!(world.scratch.ledger().len(), 2);
}

#[tokio::test]
async fn objects_are_adopted_only_when_asked_and_outlive_their_set_at_their_revision() {
    let files =
        [("envs/dev/app/main.tf", &*saying("dev")), ("envs/prod/app/main.tf", &saying("prod"))];
    let world = world_with(&files, "").await;
    let mut uids = Vec::new();
    for env in ["dev", "prod"] {
        let spec = json!({ "path": format!("envs/{env}/app"), "approvePlan": "auto", "destroyResourcesOnDeletion": true });
        let object = world.named(&format!("{env}-app"), spec).await;
        object.until_ready().await;
        uids.push(object.get().await.uid());
    }
    let (first, mut spec) = (
        world.scratch.revision().await,
        two_stages(&world, json!({ "manual": true, "soak": "1h" })),
    );
    put_set(&world, &spec).await;
    assert_has(message(&until_set(&world, "InvalidMember", &first).await), "set spec.adopt");
    assert!(world.list::<Terraform>(SET).await.is_empty());

    spec["adopt"] = true.into();
    put_set(&world, &spec).await;
    until_set(&world, "Reconciled", &first).await;
    assert_eq!(Vec::from_iter(world.list::<Terraform>(SET).await.iter().map(|it| it.uid())), uids);
    let prod = member(&world, "prod-app");
    assert_eq!(prod.results().await, ["Applied", "NoChanges"]);

    let second = world.scratch.commit(&[("envs/prod/app/main.tf", &saying("unpromoted"))]).await;
    until_set(&world, "AwaitingPromotion", &second).await;
    world.delete::<TerraformSet>("platform").await;
    prod.reconcile().await;
    prod.until_ready_at(&first).await;
    put_set(&world, &spec).await;
    until_set(&world, "AwaitingPromotion", &second).await;
    assert_eq!(world.scratch.ledger(), ["apply dev", "apply prod"]);

    spec["deletionPolicy"] = "Delete".into();
    put_set(&world, &spec).await;
    until_set(&world, "AwaitingPromotion", &second).await;
    world.delete::<TerraformSet>("platform").await;
    world.until_none::<TerraformSet>("").await;
    assert!(
        world.list::<Terraform>("").await.is_empty()
            && world.scratch.ledger().contains(&"destroy prod".to_owned())
    );
    world.until_none::<Secret>("nigari.dev/pinned").await;
}

#[tokio::test]
async fn members_that_go_wait_to_be_renamed_retired_or_orphaned() {
    let names = ["old", "retired", "left", "freed"];
    let files = names.map(|name| (format!("envs/dev/{name}/main.tf"), saying(name)));
    let world =
        world_with(&files.each_ref().map(|(path, text)| (path.as_str(), text.as_str())), "").await;
    let mut spec = two_stages(&world, json!({}));
    spec["template"]["spec"]["destroyResourcesOnDeletion"] = true.into();
    spec["template"]["spec"]["workspace"] = "<< .name >>".into();
    put_set(&world, &spec).await;
    until_set(&world, "Reconciled", &world.scratch.revision().await).await;
    assert_has(&world.exits(1, "set retire platform dev-retired").await, "still generates");

    world.scratch.git("mv envs/dev/old envs/dev/new").await;
    world.scratch.git("rm -r envs/dev/retired envs/dev/left envs/dev/freed").await;
    let revision = world.scratch.commit(&[("envs/dev/user/main.tf", &saying("user"))]).await;
    spec["template"]["spec"]["dependsOn"] =
        json!([{ "name": "<< if eq .name \"user\" >>dev-new<< end >>" }]);
    put_set(&world, &spec).await;
    let status = until_set(&world, "MemberGone", &revision).await;
    assert_eq!(
        (status.gone.len(), &status.held[..]),
        (4, &["dev-new".to_owned(), "dev-user".to_owned()][..])
    );
    eventually("all four are marked", async || {
        (world.exits(0, "get sets").await.matches("Gone").count() == 4).then_some(())
    })
    .await;

    for line in [
        "rename platform dev-old dev-new",
        "retire platform dev-retired",
        "orphan platform dev-left",
        "orphan platform dev-freed --keep-object",
    ] {
        world.exits(0, &format!("set {line}")).await;
    }
    until_set(&world, "Reconciled", &revision).await;
    member(&world, "dev-left").until_gone().await;
    let objects = world.list::<Terraform>("").await;
    let left =
        Vec::from_iter(objects.iter().map(|it| (it.name_any(), it.labels().contains_key(SET))));
    assert_eq!(json!(left), json!([["dev-freed", false], ["dev-old", true], ["dev-user", true]]));
    assert_eq!(
        json!([objects[1].spec.path, objects[1].spec.workspace]),
        json!(["envs/dev/new", "old"])
    );
    assert_eq!(json!(objects[2].spec.depends_on), json!([{ "name": "dev-old" }]));
    let mut later = world.scratch.ledger().split_off(names.len());
    later.sort();
    assert_eq!(later, ["apply user", "destroy retired"]);

    // A new object would have the template's workspace, which is empty.
    let renamed = member(&world, "dev-old");
    world.merge::<TerraformSet>("platform", json!({ "spec": { "suspend": true } })).await;
    until_set(&world, "Suspended", &revision).await;
    member(&world, "dev-user").edit(json!({ "dependsOn": null })).await;
    renamed.edit(json!({ "destroyResourcesOnDeletion": false })).await;
    renamed.delete().await;
    renamed.until_gone().await;
    world.merge::<TerraformSet>("platform", json!({ "spec": { "suspend": false } })).await;
    until_set_has(&world, "InvalidMember", &revision, "its object dev-old was deleted").await;
}

#[tokio::test]
async fn a_member_goes_into_another_namespace_only_by_the_sets_account() {
    let plane = with_crds(control_plane("sets").await).await;
    let mut world = World::without_manager(plane.kubeconfig()).await;
    let (team, stranger) = (world.neighbour().await, world.neighbour().await);
    world.start_manager("--watch-all-namespaces").await;
    let spec = json!({
        "git": { "url": world.scratch.url() },
        "serviceAccountName": "deployer",
        "generators": [{ "list": [{ "team": team.name }] }],
        "template": { "metadata": { "name": "app", "namespace": "<< .team >>" }, "spec": { "interval": "1h", "approvePlan": "auto" } },
    });
    put_set(&world, &spec).await;
    let revision = world.scratch.revision().await;
    until_set_has(&world, "InvalidMember", &revision, "deployer may not create terraforms").await;
    assert!(team.list::<Terraform>("").await.is_empty());

    let rule =
        json!({ "apiGroups": ["*"], "resources": ["terraforms"], "verbs": ["create", "update"] });
    team.put::<Role>("deploy", json!({ "rules": [rule] })).await;
    let subject = json!({ "kind": "ServiceAccount", "name": "deployer", "namespace": world.name });
    team.put::<RoleBinding>(
        "deploy",
        json!({ "roleRef": { "kind": "Role", "name": "deploy" }, "subjects": [subject] }),
    )
    .await;
    assert_eq!(
        until_set(&world, "Reconciled", &revision).await.namespaces,
        std::slice::from_ref(&team.name)
    );
    assert_eq!(world.scratch.ledger(), ["apply one"]);

    // A copy of the annotation gives a third namespace neither the source nor a place in the set.
    let real = member(&team, "app").get().await;
    let metadata = json!({ "labels": real.labels(), "annotations": { MEMBERSHIP: real.annotations()[MEMBERSHIP] } });
    stranger.put::<Terraform>("app", json!({ "metadata": metadata, "spec": real.spec })).await;
    assert_has(
        &member(&stranger, "app").until_stalled("InvalidSpec").await,
        "no set has given it a revision",
    );
    assert_eq!(until_set(&world, "Reconciled", &revision).await.namespaces.len(), 1);
}
