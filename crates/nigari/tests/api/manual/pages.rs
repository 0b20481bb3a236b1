//! The YAML examples, the links, and that no page's commands go untested.

use std::{collections::BTreeSet, fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    support::{
        NIGARI, attempt, command, kubectl,
        manual::{between, checkout, commands},
        plane::Plane,
        until_established,
    },
    world::World,
};

fn pages() -> Vec<(PathBuf, String)> {
    let root = checkout();
    let listed = ["docs", "docs/reference"].map(|dir| fs::read_dir(root.join(dir)).unwrap());
    let paths = listed.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let read = |path| (fs::read_to_string(&path).unwrap(), path);
    pages
        .chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name)))
        .map(read)
        .map(|(text, path)| (path, text))
        .collect()
}

/// An example is a whole object, Helm values, or a part of a `Terraform`. The server only
/// rehearses, since the examples name hosts and namespaces that are not the test's.
#[tokio::test]
async fn the_api_server_or_the_chart_takes_every_yaml_example() {
    let world = World::without_manager(crate::world::shared_kubeconfig().await).await;
    let crds = String::from_iter(nigari_api::access::crds().map(|it| json!(it).to_string()));
    Plane::at(&world.kubeconfig).await.apply(&crds).await;
    until_established(&world.kubeconfig, "-f -", &crds).await;
    let mut count = 0;
    for (path, text) in pages() {
        for example in
            between(&text, "```yaml\n", "```").chain(between(&text, "<<'YAML'\n", "YAML\n"))
        {
            let mut given: Value = serde_saphyr::from_str(example).unwrap();
            let outcome = if example.starts_with("# values.yaml") {
                attempt(command(NIGARI).args(["install", "--export", "-f-"]), example).await
            } else {
                if given["kind"].is_null() {
                    let mut spec = given.get("spec").unwrap_or(&given).clone();
                    spec["interval"] = "1h".into();
                    if spec["sourceRef"].is_null() && spec["git"].is_null() {
                        spec["git"] = json!({ "url": world.scratch.url() });
                    }
                    let api_version = "infra.contrib.fluxcd.io/v1alpha2";
                    given = json!({ "apiVersion": api_version, "kind": "Terraform", "metadata": { "name": "a" }, "spec": spec });
                }
                given["metadata"]["namespace"] = world.name.clone().into();
                let apply = "apply --dry-run=server --validate=strict -f -";
                kubectl(&world.kubeconfig, apply, &given.to_string()).await
            };
            outcome.unwrap_or_else(|why| panic!("{}:\n{example}\n{why}", path.display()));
            count += 1;
        }
    }
    assert!(count >= 13, "only {count} examples were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().replace(' ', "-").to_lowercase();
        kept.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    let mut broken = Vec::new();
    for (path, text) in pages() {
        for link in between(&text, "](", ")").filter(|link| !link.contains("://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let page = fs::read_to_string(&target).unwrap_or_default();
            let mut anchors = page.lines().filter(|line| line.starts_with('#')).map(anchor);
            if !target.exists() || !(fragment.is_empty() || anchors.any(|it| it == fragment)) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// A reader who turns to a page has to run all of its commands.
#[test]
fn a_test_turns_to_every_page_that_has_commands() {
    let tests = [
        include_str!("commands.rs"),
        include_str!("../sets/guide.rs"),
        include_str!("../terragrunt/guide.rs"),
        include_str!("../state_store/commands.rs"),
        include_str!("../../cluster/local_cluster/lifetime.rs"),
        include_str!("../../cluster/local_cluster/manual.rs"),
    ];
    let followed: BTreeSet<_> =
        tests.iter().flat_map(|source| between(source, "turn_to(\"", "\"")).collect();
    let mut pages = pages();
    pages.retain(|(_, text)| !commands(text).is_empty());
    let names = pages.iter().map(|(path, _)| path.file_name().unwrap().to_str().unwrap());
    assert_eq!(names.collect::<BTreeSet<_>>(), followed);
}

#[tokio::test]
async fn every_test_that_the_page_on_tenancy_names_exists() {
    let page = fs::read_to_string(checkout().join("docs/tenancy.md")).unwrap();
    let rows = page.split("\n\n").find(|it| it.starts_with("| A tenant can |")).unwrap().lines();
    let names = Vec::from_iter(
        rows.flat_map(|row| row.split('|').nth(3).unwrap().split('`').skip(1).step_by(2)),
    );
    assert!(names.len() >= 19);
    for name in names {
        let mut grep = command("grep");
        grep.args(["-rq", "--include=*.rs", &format!("fn {name}(")]).arg(checkout().join("crates"));
        attempt(&mut grep, "").await.unwrap_or_else(|_| panic!("there is no test {name}"));
    }
}
