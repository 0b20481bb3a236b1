//! What a runner leaves when it dies.

use std::fs;

use nigari_protocol::Trace;
use rustix::process::{Signal, kill_process_group};
use serde_json::json;

use super::{earlier_world, fixture};
use crate::support::eventually;

const FIXTURE: &str = "v1-trace.txt";
/// Stands in the fixture for the name of the machine that wrote it.
const HOST: &str = "specimen-host";
const MODULE: &str = r#"
resource "terraform_data" "first" {}

resource "terraform_data" "second" {
  input = terraform_data.first.id
  provisioner "local-exec" { command = "tail -f /dev/null" }
}
"#;

#[test]
fn a_trace_names_its_lock_and_the_change_in_flight_and_has_no_journal() {
    let trace = Trace::parse(&fs::read_to_string(fixture(FIXTURE)).unwrap()).unwrap();
    assert!(0 < trace.started && trace.started < trace.locked, "{trace:?}");
    let expected = Trace {
        host: HOST.into(),
        started: trace.started,
        locked: trace.locked,
        in_flight: vec!["create terraform_data.second".into()],
        in_flight_count: 1,
        completed: 1,
        ..Trace::default()
    };
    assert_eq!(trace, expected);
}

#[tokio::test]
#[ignore = "needs an earlier binary: cargo xtask specimens PATH"]
async fn the_earlier_binarys_runner_is_killed_in_mid_apply() {
    let (_plane, mut world) = earlier_world("trace").await;
    world.scratch.commit(&[("main.tf", MODULE)]).await;
    world.start_manager("").await;
    world.app(json!({ "approvePlan": "auto" })).await;
    let file = eventually("the second create has begun", async || {
        let runners = fs::read_dir(world.scratch.path("data/runners")).ok()?.flatten();
        let has_begun = |text: String| text.contains("terraform_data.second");
        let mut files = runners.map(|runner| runner.path().join("address.trace"));
        files.find(|file| fs::read_to_string(file).is_ok_and(has_begun))
    })
    .await;
    // The manager would remove the file.
    world.kill_manager().await;
    for runner in world.runners() {
        kill_process_group(runner, Signal::KILL).unwrap();
    }
    let left = fs::read_to_string(file).unwrap();
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    fs::write(fixture(FIXTURE), left.replace(&format!("{host:?}"), &format!("{HOST:?}"))).unwrap();
}
