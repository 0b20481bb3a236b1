//! A break-glass session's shell, joined as `exec` in a pod would, and what is kept of it.

use base64::{Engine, engine::general_purpose::STANDARD};
use nigari_api::{
    Terraform,
    names::{BREAK_GLASS, BREAK_GLASS_BY, BREAKING_GLASS, RESTORED_FROM},
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    support::{
        assert_has, command, eventually, output,
        plane::Plane,
        screen::Screen,
        space::{Stack, ready},
    },
    terminals::garden::assert_denied,
    world::World,
};

fn join(world: &World, program: &[&str], words: &[&str]) -> Command {
    let mut join = command(program[0]);
    join.args(&program[1..]).args(["-c", r#". "$0" && nigari_join "$@""#]);
    join.arg(world.scratch.path(&format!("data/work/{}/app/.break-glass", world.name))).args(words);
    join
}

fn shell(world: &World, id: &str) -> Screen {
    Screen::of(join(world, &["setsid", "--ctty", "sh"], &[id]))
}

/// Opens a session as Ann, and returns its recording's name.
async fn open(world: &World, app: &Stack, ann: &Plane, request: &str) -> String {
    let path =
        format!("/apis/infra.contrib.fluxcd.io/v1alpha2/namespaces/{}/terraforms/app", world.name);
    let ask = |name: &str| json!({ "metadata": { "annotations": { BREAK_GLASS: request, BREAK_GLASS_BY: name } } });
    assert_denied(ann.send("PATCH", &path, &ask("somebody")).await, "must be your own name");
    let borrowed = json!({ "metadata": { "annotations": { RESTORED_FROM: "another-uid" } } });
    assert_denied(ann.send("PATCH", &path, &borrowed).await, "is for `nigari restore`");
    ann.patch(&path, ask(&format!("system:serviceaccount:{}:ann", world.name))).await;
    app.until("it is open", |it| ready(it).message == BREAKING_GLASS).await;
    world
        .exits(0, "live list")
        .await
        .lines()
        .nth(1)
        .unwrap()
        .split_whitespace()
        .nth(1)
        .unwrap()
        .to_owned()
}

#[tokio::test]
async fn a_session_is_resumed_watched_ended_and_archived_and_its_record_shows_tampering() {
    let mut world = World::start().await;
    let app = world.automatic("app", json!({})).await;
    world.scratch.write("archive/.keep", "");
    world.scratch.write("keys", &"ab".repeat(32));
    let archive = format!(
        "--archive-url {} --archive-key-file {}",
        world.scratch.path("archive").display(),
        world.scratch.path("keys").display()
    );
    let flags = format!("--allow-break-the-glass {archive}");
    world.kill_manager().await;
    world.start_manager(&flags).await;
    let admin = Plane::at(&world.kubeconfig).await;
    let ann = admin.with_token(&world.account("ann", &["get,list,patch terraforms"]).await);
    let first = open(&world, &app, &ann, "one").await;

    let mut screen = shell(&world, "a");
    screen.ask("kept=yes").await;
    screen
        .press("stty -echo; echo Password-$kept; read secret; stty echo; echo length-${#secret}\r");
    screen.until("Password-yes").await;
    screen.press("hunter2\r");
    screen.until("length-7").await;
    screen.resize(33, 111);
    screen.ask("until [ \"$(stty size)\" = '33 111' ]; do sleep 0.1; done").await;
    screen.paste_a_megabyte().await;
    screen.ask("seq -f '日本語 %g' 20000").await;

    // Neither a dropped connection nor a new manager costs the shell or any of its output.
    drop(screen);
    world.kill_manager().await;
    let mut screen = shell(&world, "a");
    assert_has(&screen.ask("echo unseen-$kept").await, "unseen-yes");
    world.start_manager(&flags).await;
    let piped = output(
        &mut join(&world, &["sh"], &["b", "sh", "-c", "tr a-z A-Z; echo oops >&2; exit 3"]),
        "quiet",
    )
    .await;
    assert_eq!(
        (piped.status.code(), &*piped.stdout, &*piped.stderr),
        (Some(3), &b"QUIET"[..], &b"oops\n"[..])
    );

    let here = format!("--kubeconfig {} -n {}", world.kubeconfig.display(), world.name);
    let mut watcher = Screen::nigari(&format!("live watch app {here}"));
    screen.until("This shell is watched by").await;
    screen.press("echo half-a-line");
    watcher.until("half-a-line").await;
    let onlooker =
        world.account("onlooker", &["get,list terraforms,recordings", "create shellwatches"]).await;
    let end = json!({ "apiVersion": "nigari.dev/v1alpha1", "kind": "ShellWatch", "metadata": { "name": "a" },
        "spec": { "recording": first, "watcher": format!("system:serviceaccount:{}:onlooker", world.name), "end": "no" } });
    let kinds = format!("/apis/nigari.dev/v1alpha1/namespaces/{}", world.name);
    assert_denied(
        admin.with_token(&onlooker).send("POST", &format!("{kinds}/shellwatches"), &end).await,
        "needs the verb end",
    );
    world.exits(0, "live end app --reason enough").await;
    assert_eq!(screen.exit_code().await, Some(129));
    watcher.until("ended the shell: enough").await;
    let status = app.until("it is over", |it| it.last_session.is_some()).await;
    assert_has(&status.last_session.unwrap().message, "ended the shell: enough");

    let replayed = world.exits(0, &format!("recordings replay {first}")).await;
    for once in ["length-7", "unseen-yes", "QUIET", "began to watch"] {
        assert_eq!(replayed.matches(once).count(), 1, "{once}");
    }
    assert!(!replayed.contains("hunter2") && !replayed.contains('\u{fffd}'));
    assert!(!(0..world.managers.len()).any(|it| world.log(it).contains("unseen-yes")));
    let exported = world.exits(0, &format!("recordings export {first}")).await;
    let events =
        Vec::from_iter(exported.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(events[0]["version"] == 2 && events.iter().any(|it| it[1] == "r" && it[2] == "111x33"));
    let person = format!("system:serviceaccount:{}:ann", world.name);
    let found = world
        .exits(
            0,
            &format!("recordings list --person {person} --since 1h --on local --text UNSEEN-YES"),
        )
        .await;
    assert_has(&found, "unseen-yes");
    for other in ["--person bob", "--until 1h", "--on elsewhere", "--text hunter2"] {
        assert_has(
            &world.exits(0, &format!("recordings list {other}")).await,
            "Found no recording",
        );
    }

    let second = open(&world, &app, &ann, "two").await;
    world
        .merge::<Terraform>("app", json!({ "metadata": { "annotations": { BREAK_GLASS: null } } }))
        .await;
    let is_archived = |it: &Value| it["metadata"]["annotations"]["nigari.dev/archived"] == "true";
    for name in [&first, &second] {
        admin.until(&format!("{kinds}/recordings/{name}"), "is archived", is_archived).await;
    }
    assert_eq!(
        world.exits(0, &format!("recordings verify {archive}")).await.matches(" whole").count(),
        2
    );
    assert_has(
        &world.exits(1, &format!("recordings verify --key {}", "00".repeat(32))).await,
        "not among the trusted",
    );

    let part = format!("{kinds}/recordingparts/{first}-0");
    let original = admin.get(&part).await["spec"]["events"].take();
    let mut bytes = STANDARD.decode(original.as_str().unwrap()).unwrap();
    bytes[40] ^= 1;
    admin.patch(&part, json!({ "spec": { "events": STANDARD.encode(bytes) } })).await;
    assert_has(&world.exits(1, "recordings verify").await, "Part 0 does not match its signature");
    assert_has(&world.exits(1, &format!("recordings replay {first}")).await, "Part 0 is damaged");
    admin.patch(&part, json!({ "spec": { "events": original } })).await;
    admin.delete(&format!("{kinds}/recordingparts/{first}-1")).await;
    assert_has(&world.exits(1, "recordings verify").await, "Part 1 has been deleted");
    for name in [&first, &second] {
        admin.delete(&format!("{kinds}/recordings/{name}")).await;
        let verdict = world.exits(1, "recordings verify").await;
        assert!(
            verdict.lines().any(|it| it.contains(name.as_str()) && it.contains("missing")),
            "{verdict}"
        );
    }
    assert_has(
        &world.exits(0, &format!("recordings replay {first} {archive}")).await,
        "unseen-yes",
    );
}

#[tokio::test]
async fn a_session_that_cannot_be_recorded_does_not_start() {
    let world = World::with(crate::world::LEDGER, "--allow-break-the-glass").await;
    let part = json!({
        "apiVersion": "nigari.dev/v1alpha1", "kind": "RecordingPart",
        "metadata": { "generateName": "old-", "annotations": { "nigari.dev/bytes": "1000000" } },
        "spec": { "recording": "old", "index": 0, "offset": 0, "until": "", "linesAtUntil": 0, "events": "AA==" },
    });
    let (plane, parts) = (
        Plane::at(&world.kubeconfig).await,
        format!("/apis/nigari.dev/v1alpha1/namespaces/{}/recordingparts", world.name),
    );
    for _ in 0..270 {
        plane.post(&parts, part.clone()).await;
    }
    let app = world.app(json!({ "breakTheGlass": true })).await;
    let session = eventually("it is refused", async || app.get().await.status?.last_session).await;
    assert_has(&session.message, "cannot be recorded: the recordings of namespace");
    assert!(!world.scratch.path(&format!("data/work/{}/app", world.name)).exists());
}
