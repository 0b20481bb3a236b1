//! Repositories with links, large files, submodules and large module trees.

use std::{fs, net::Ipv4Addr, os::unix::fs::symlink};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use nigari_api::names::RECONCILE_REQUEST;
use nigari_base::digest::sha256;
use serde_json::json;

use crate::{
    support::{
        assert_has, eventually,
        flux::{Artifact, Flux, source_ref},
        git,
        space::ready,
        write_files,
    },
    world::{LEDGER, World, shared_kubeconfig},
};

/// A module whose apply adds what `script` prints to the ledger.
fn reporting(script: &str) -> String {
    let command = format!("({script}) >>$SCRATCH/ledger");
    format!(
        "resource \"terraform_data\" \"it\" {{\n  provisioner \"local-exec\" {{ command = {command:?} }}\n}}\n"
    )
}

#[tokio::test]
async fn an_approved_apply_sees_what_a_clone_has() {
    let world = World::start().await;
    let (repository, library) = (world.scratch.path("repo"), world.scratch.path("library"));
    write_files(&library, &[("main.tf", "output \"it\" { value = \"submodule\" }")]);
    git::commit_all(&library).await;
    world
        .scratch
        .git("-c protocol.file.allow=always submodule --quiet add ../library library")
        .await;
    symlink("/etc/hostname", repository.join("unread")).unwrap();
    let oid = sha256(b"content");
    let object = format!(".git/lfs/objects/{}/{}/{oid}", &oid[..2], &oid[2..4]);
    let script = "echo ${module.library.it} ${file(\"payload.bin\")}; git log -1 --format=%H; \
                  git rev-parse --show-prefix; git status --porcelain --branch";
    let module =
        reporting(script).replace("\\\"", "\"") + "module \"library\" { source = \"../library\" }";
    let files = [
        (".gitattributes", "*.bin filter=lfs -text"),
        (
            "app/payload.bin",
            &format!("version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 7\n"),
        ),
        (&object, "content"),
        ("app/main.tf", &module),
    ];
    world.scratch.commit(&files).await;
    let commit = world.scratch.git("rev-parse HEAD").await;

    let app = world.app(json!({ "path": "app", "vars": [{ "name": "unused", "value": 1 }] })).await;
    app.approve(&app.until_pending(None).await).await;
    app.until_ready().await;
    assert_eq!(
        world.scratch.ledger(),
        ["submodule content", &commit, "app/", "## main...origin/main"]
    );
}

#[tokio::test]
async fn the_planned_commit_is_applied_when_the_source_was_too_large_to_store() {
    let world = World::with(&reporting("git log -1 --format=%H; git status --porcelain"), "").await;
    world.scratch.commit(&[("noise", &nigari_base::digest::random_hex(5 << 19).unwrap())]).await;
    let planned = world.scratch.git("rev-parse HEAD").await;
    let app = world.app(json!({})).await;
    let plan = app.until_pending(None).await;
    world.scratch.commit(&[]).await;
    assert_eq!(app.reconcile().await.plan.saved.unwrap().source_digest, None);
    app.approve(&plan).await;
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), [planned]);
}

#[tokio::test]
async fn an_apply_gets_the_very_files_that_were_planned_and_equal_ones_are_stored_once() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let library = world.scratch.path("library");
    let noise = nigari_base::digest::random_hex(1 << 20).unwrap();
    write_files(&library, &[("part/main.tf", "locals { a = 1 }"), ("noise", &noise)]);
    symlink("/etc/hostname", library.join("absolute")).unwrap();
    git::commit_all(&library).await;
    let source = format!("git::file://{}//part", library.display());
    let calls =
        Vec::from_iter((0..6).map(|n| format!("module \"m{n}\" {{ source = {source:?} }}\n")));
    let script = "cd .terraform/modules; cat m*/noise | wc -c; readlink m0/absolute; \
                  git -C m0 rev-parse HEAD; cd ../..; stat -c %a key empty; ls old* 2>/dev/null; true";
    let module = calls.concat() + &reporting(script);
    world.scratch.commit(&[("main.tf", &module), ("old", ""), ("older/file", "")]).await;

    // Stands for a data source that works on the directory while it is planned.
    let tofu = crate::support::tools().await.path("tofu").unwrap();
    let work = "rm -r old older; mkdir -m 750 empty; echo secret >key; chmod 600 key";
    let engine = world.scratch.path("bin/tofu");
    world.scratch.write(
        "bin/tofu",
        &format!("#!/bin/sh\n[ $1 != plan ] || {{ {work}; }}\nexec {tofu:?} \"$@\"\n"),
    );
    fs::set_permissions(&engine, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    world.start_manager(&format!("--engine {}", engine.display())).await;

    let app = world.app(json!({})).await;
    let plan = app.until_pending(None).await;
    let stored = world.list::<Secret>("nigari.dev/blob").await;
    let stored: usize = stored.iter().map(|it| it.data.as_ref().unwrap()["data"].0.len()).sum();
    assert!(stored < noise.len(), "{stored} bytes");
    let commit = git::git(&library, "rev-parse HEAD").await;
    fs::remove_dir_all(&library).unwrap();
    app.approve(&plan).await;
    app.until_ready().await;
    let size = (6 * noise.len()).to_string();
    assert_eq!(world.scratch.ledger(), [&size, "/etc/hostname", &commit, "600", "750"]);
}

#[tokio::test]
async fn no_run_uses_a_head_from_before_the_edit_that_asked_for_it() {
    let world = World::start().await;
    let following = |branch: &str| json!({ "git": { "url": world.scratch.url(), "interval": "1h", "ref": { "branch": branch } } });
    let commit = async |text: &str| {
        world.scratch.commit(&[("main.tf", &LEDGER.replace("\"one\"", &format!("{text:?}")))]).await
    };
    let other = world.named("other", following("main")).await;
    let plan = other.until_pending(None).await;

    commit("merged").await;
    world.scratch.git("branch feature").await;
    let app = world.automatic("app", following("feature")).await;
    app.until_ready().await;
    // An approval applies what was shown, and reads no head.
    other.approve(&plan).await;
    other.until_ready().await;
    app.edit(following("main")).await;
    app.until_ready().await;

    let revision = commit("requested").await;
    assert_has(&ready(&app.reconcile().await).message, &revision);
    let revision = commit("created").await;
    let late = world.named("late", following("main")).await;
    late.until_pending(None).await;
    assert_eq!(
        Vec::from_iter(late.runs().await.into_iter().map(|run| run.spec.revision)),
        [revision]
    );
    assert_eq!(
        world.scratch.ledger()[..4],
        ["apply merged", "apply one", "destroy merged", "apply requested"]
    );
}

#[tokio::test]
async fn an_object_that_is_pointed_at_another_flux_source_has_that_read_again() {
    let (world, flux) = (World::start().await, Flux::serve(Ipv4Addr::LOCALHOST.into()).await);
    let merged = LEDGER.replace("\"one\"", "\"merged\"");
    let [old, new] = [LEDGER, &merged].map(|module| Artifact::of(&[("main.tf", module)]));
    flux.publish(&world, "GitRepository", "main", &old).await;
    flux.publish(&world, "GitRepository", "feature", &new).await;
    let auto = json!({ "approvePlan": "auto" });
    let app = world.stack("app", source_ref("GitRepository", "feature"), auto).await;
    app.until_ready().await;

    app.edit(source_ref("GitRepository", "main")).await;
    let sources = Flux::api(&world, "GitRepository");
    let request = eventually("Flux is asked to read main", async || {
        sources.get("main").await.unwrap().annotations().get(RECONCILE_REQUEST).cloned()
    })
    .await;
    flux.announce(&world, "GitRepository", "main", &new).await;
    let answer = Patch::Merge(json!({ "status": { "lastHandledReconcileAt": request } }));
    sources.patch_status("main", &PatchParams::default(), &answer).await.unwrap();
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply merged"]);
}
