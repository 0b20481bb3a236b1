//! Each main input at a usual size and at ten times that, beside what the least input costs.
//!
//! Times are the processor's, of Nigari's own processes, so the engine and other load are left out.

use std::{fs, path::Path, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use nigari_base::digest::random_hex;
use serde_json::{Map, Value, json};

use crate::{
    Args,
    support::{
        attempt, command,
        flux::{Artifact, Flux, source_ref},
        space::ready,
        write_files,
    },
};

/// Linux counts a process's time in these.
const TICKS_PER_SECOND: f64 = 100.0;
const RULE: &str = "resource.action == 'delete' && resource.change.before.name == 'a'";

/// Seconds, and peak MiB.
type Cost = [f64; 2];

pub async fn measure(args: &Args) {
    report("guard rules, on 500 resources", 6, async |rules| judged(args, 500, rules).await).await;
    report("resources in a judged plan", 1000, async |size| judged(args, size, 1).await).await;
    report("members of a set", 500, async |members| rendered(args, members).await).await;

    let change = |count: usize| {
        format!(
            "resource \"terraform_data\" \"it\" {{\n  count = {count}\n  \
             input = {{ for key in range(20) : \"key-${{key}}\" => \"${{count.index}}-${{key}}\" }}\n}}\n"
        )
    };
    let source = async |count: usize| {
        let file = |at| (format!("files/{}/{at}", at % 50), random_hex(4096).unwrap());
        let files = (0..count).map(file).chain([("main.tf".to_owned(), change(1))]);
        planned(args, files.collect(), Map::new(), json!({})).await
    };
    report("files of 8 KiB in a source", 500, source).await;
    let variables = async |count: usize| {
        let values = (0..count).map(|at| (format!("v{at}"), random_hex(200).unwrap().into()));
        let declared = String::from_iter((0..count).map(|at| format!("variable \"v{at}\" {{}}\n")));
        let spec = json!({ "varsFrom": [{ "kind": "Secret", "name": "given" }] });
        planned(args, vec![("main.tf".into(), declared + &change(1))], values.collect(), spec).await
    };
    report("secret variables of 400 bytes", 200, variables).await;
    let resources = async |count: usize| {
        planned(args, vec![("main.tf".into(), change(count))], Map::new(), json!({})).await
    };
    report("resources in a plan", 200, resources).await;
    let template = async |count: usize| {
        let text = "locals {\n{{ range $at, $it := .Values.items }}  l{{ $at }} = {{ toJson $it | quote }}\n{{ end }}}\n";
        let files = vec![("main.tf.tpl".into(), text.into()), ("it.tf".into(), change(1))];
        let items = Vec::from_iter((0..count).map(|at| json!({ "name": format!("item-{at}") })));
        planned(args, files, Map::new(), json!({ "values": { "items": items } })).await
    };
    report("items in a template", 1000, template).await;
}

/// A ratio of ten or less is growth no faster than the input's.
async fn report(what: &str, usual: usize, cost: impl AsyncFn(usize) -> Cost) {
    let costs = [cost(1).await, cost(usual).await, cost(10 * usual).await];
    println!("  1, {usual} and {} {what}:", 10 * usual);
    for (index, unit) in ["s", "MiB"].into_iter().enumerate() {
        let [least, once, tenfold] = costs.map(|it| it[index]);
        println!("    {least:.2}, {once:.2} and {tenfold:.2} {unit}; ratio {:.1}", tenfold / once);
    }
}

/// A command's cost, with that of its children.
async fn typed(args: &Args, dir: &Path, line: &str) -> Cost {
    let mut time = command("time");
    time.args(["--format=%U %S %M", "--output=cost"]).arg(&args.nigari).args(line.split(' '));
    attempt(time.current_dir(dir), "").await.unwrap();
    let cost = fs::read_to_string(dir.join("cost")).unwrap();
    let cost = Vec::from_iter(cost.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
    [cost[0] + cost[1], cost[2] / 1024.0]
}

/// As in the engine's plans, each resource's values stand in three places.
async fn judged(args: &Args, resources: usize, rules: usize) -> Cost {
    let values = Map::from_iter((0..30).map(|at| (format!("attribute_{at}"), "some value".into())));
    let each = |fields: Value| {
        Value::from_iter((0..resources).map(|at| {
            let mut resource = fields.clone();
            resource["address"] = format!("a.b[{at}]").into();
            resource
        }))
    };
    let state = json!({ "root_module": { "resources": each(json!({ "values": values })) } });
    let change = json!({ "change": { "actions": ["update"], "before": values, "after": values } });
    let plan = json!({
        "planned_values": state, "prior_state": { "values": state }, "resource_changes": each(change),
    });
    let rule = |at| json!({ "name": format!("r{at}"), "effect": "deny", "resource": RULE });
    let whole = "size(plan.resource_changes.filter(r, r.action == 'delete')) > 50";
    let whole = json!({ "name": "whole", "effect": "deny", "plan": whole });
    let guard = json!({ "rules": Vec::from_iter((0..rules).map(rule).chain([whole])) });
    let dir = tempfile::tempdir().unwrap();
    write_files(dir.path(), &[("plan", &plan.to_string()), ("guard", &guard.to_string())]);
    typed(args, dir.path(), "policy test plan -f guard").await
}

async fn rendered(args: &Args, members: usize) -> Cost {
    let dir = tempfile::tempdir().unwrap();
    for at in 0..members {
        let row = if at == 0 { "after: ''".to_owned() } else { format!("after: s{}", at / 2) };
        let stack = dir.path().join(format!("stacks/s{at}"));
        write_files(&stack, &[("main.tf", ""), ("row.yaml", &row)]);
    }
    let spec = json!({ "interval": "1h", "path": "<< .path >>", "dependsOn": [{ "name": "<< .after >>" }] });
    let set = json!({
        "apiVersion": "nigari.dev/v1alpha1", "kind": "TerraformSet", "metadata": { "name": "all" },
        "spec": {
            "git": { "url": "https://git.example/infra" },
            "generators": [{ "files": { "include": ["stacks/*/row.yaml"] } }],
            "template": { "metadata": { "name": "<< .name >>" }, "spec": spec },
        },
    });
    write_files(dir.path(), &[("set", &set.to_string())]);
    typed(args, dir.path(), "set render set --root . -n team").await
}

/// A new manager's and its runner's cost together, until a plan awaits approval.
async fn planned(
    args: &Args,
    files: Vec<(String, String)>,
    secret: Map<String, Value>,
    spec: Value,
) -> Cost {
    let (mut world, flux) = (args.world().await, Flux::serve([127, 0, 0, 1].into()).await);
    let files = Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text)));
    flux.publish(&world, "GitRepository", "infra", &Artifact::of(&files)).await;
    world.put::<Secret>("given", json!({ "stringData": secret })).await;
    world.start_manager("--log-level=info").await;
    let app = world.stack("app", source_ref("GitRepository", "infra"), spec).await;
    let (mut ticks, mut runner) = (tokio::time::interval(Duration::from_millis(50)), [0.0; 2]);
    let status = loop {
        let seen = world.runners().first().and_then(|it| cost_so_far(it.as_raw_pid() as u32));
        runner = seen.unwrap_or(runner);
        let status = app.get().await.status.unwrap_or_default();
        if status.last_run.is_some() || status.conditions.iter().any(|it| it.type_ == "Stalled") {
            break status;
        }
        ticks.tick().await;
    };
    assert!(status.plan.pending.is_some(), "{}", ready(&status).message);
    let manager = cost_so_far(world.managers[0].id().unwrap()).unwrap();
    [manager[0] + runner[0], manager[1] + runner[1]]
}

fn cost_so_far(process: u32) -> Option<Cost> {
    let read = |file| fs::read_to_string(format!("/proc/{process}/{file}")).ok();
    let (stat, status) = (read("stat")?, read("status")?);
    let ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).flat_map(str::parse::<f64>);
    let peak = status.lines().find(|it| it.starts_with("VmHWM"))?.split_whitespace().nth(1)?;
    Some([ticks.sum::<f64>() / TICKS_PER_SECOND, peak.parse::<f64>().ok()? / 1024.0])
}
