//! The console in Chromium: a fleet, a graph and a plan, each beside one of a tenth of its size.

use futures::{StreamExt, stream};
use kube::{Api, api::ListParams, runtime::wait::await_condition};
use nigari_api::Terraform;
use nigari_kube_ext::paging;
use serde_json::json;
use tokio::time::timeout;

use crate::{
    Args, compare, median, seconds,
    support::{
        LIMIT,
        browser::{Browser, announced},
        command,
    },
    world::World,
};

const GRAPH: usize = 1000;
const RESOURCES: usize = 5000;
const ROUNDS: usize = 5;
/// Resolves to the page's own clock in seconds, once `TEST` holds and a frame has been drawn.
const DRAWN: &str = "new Promise(done => (function look() {
    requestAnimationFrame(() => TEST ? setTimeout(() => done(performance.now() / 1000)) : look())
})())";
const TYPE: &str = "(it => { it.value = 'WORD'; it.dispatchEvent(new Event('input')) })(document.querySelector('[type=search]'))";

/// The median seconds from asking for the page until it shows `whole`, and from typing `word` into its
/// search until it shows `found`.
async fn visit(browser: &Browser, world: &World, path: &str, texts: [&str; 3]) -> [f64; 2] {
    let mut console = command(&world.program);
    console.env("KUBECONFIG", &world.kubeconfig).args(["console", "-n", &world.name]);
    let mut console = console.spawn().unwrap();
    let url = announced(&mut console, "http://").await.replace("/?", &format!("/{path}?"));
    let [whole, word, found] = texts;
    let drawn =
        |text| DRAWN.replace("TEST", &format!("document.body.textContent.includes('{text}')"));
    let search = format!(
        "(start => ({}, {}).then(end => end - start))(performance.now() / 1000)",
        TYPE.replace("WORD", word),
        drawn(found)
    );
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        browser.visit(&url).await;
        let times = [browser.evaluate(&drawn(whole)).await, browser.evaluate(&search).await];
        rounds.push(times.map(|it| it.as_f64().unwrap_or_else(|| panic!("{it}"))));
    }
    [0, 1].map(|at| median(rounds.iter().map(|it| it[at])))
}

fn report(what: &str, large: [f64; 2], tenth: [f64; 2]) {
    compare(&format!("open {what}"), "s", large[0], ("a tenth", tenth[0]));
    compare("search it", "s", large[1], ("a tenth", tenth[1]));
}

fn name(number: usize) -> String {
    format!("stack-{number:05}")
}

/// Objects that no manager looks at. Joined ones form a tree, with a second edge for every fifth.
async fn objects(args: &Args, count: usize, are_joined: bool) -> World {
    let world = args.world().await;
    let put = async |number: usize| {
        let others =
            [(number > 0).then(|| (number - 1) / 4), (number % 5 == 4).then_some(number / 17)];
        let others = others.into_iter().flatten().filter(|_| are_joined);
        let named = Vec::from_iter(others.map(|it| json!({ "name": name(it) })));
        world.named(&name(number), json!({ "dependsOn": named })).await;
    };
    stream::iter(0..count).for_each_concurrent(16, put).await;
    world
}

fn with_commas(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", with_commas(count / 1000), count % 1000),
    }
}

async fn fleet(args: &Args, browser: &Browser, count: usize) -> [f64; 2] {
    let world = objects(args, count, false).await;
    let whole = format!("{} objects ·", with_commas(count));
    let times = visit(browser, &world, "", [&whole, &name(7), "1 shown"]).await;
    let api: &Api<Terraform> = &world.api();
    let list =
        paging::collect(ListParams::default(), |page| async move { api.list(&page).await }, Some);
    compare(&format!("open {count} objects"), "s", times[0], ("list them", seconds(list).await));
    times
}

async fn graph(args: &Args, browser: &Browser, count: usize) -> [f64; 2] {
    let world = objects(args, count, true).await;
    visit(browser, &world, "graph", [&name(count - 1), "absent", "Nothing matches"]).await
}

async fn plan(args: &Args, browser: &Browser, count: usize) -> [f64; 2] {
    let mut world = args.world().await;
    let input = r#"{ name = "item-${count.index}", policy = jsonencode({ Statement = [{ Sid = count.index }] }) }"#;
    let module =
        format!("resource \"terraform_data\" \"it\" {{\n count = {count}\n input = {input}\n}}");
    world.scratch.commit(&[("main.tf", &module)]).await;
    world.start_manager("--log-level=info").await;
    world.app(json!({})).await;
    // So large a plan can take longer than a test may wait.
    let has_plan = |it: Option<&Terraform>| {
        it.and_then(|it| it.status.as_ref()?.plan.saved.as_ref()).is_some()
    };
    timeout(5 * LIMIT, await_condition(world.api(), "app", has_plan)).await.unwrap().unwrap();
    let (path, whole) = (format!("objects/{}/app/plan", world.name), format!("create {count}"));
    visit(browser, &world, &path, [&whole, "it[77]", "leave 1 of"]).await
}

pub async fn measure(args: &Args) {
    let browser = &Browser::start().await.expect("this group needs Chromium");
    let tenth = plan(args, browser, RESOURCES / 10).await;
    report(&format!("a plan of {RESOURCES}"), plan(args, browser, RESOURCES).await, tenth);
    let tenth = graph(args, browser, GRAPH / 10).await;
    report(&format!("a graph of {GRAPH}"), graph(args, browser, GRAPH).await, tenth);
    let tenth = fleet(args, browser, args.objects / 10).await;
    report(
        &format!("a fleet of {}", args.objects),
        fleet(args, browser, args.objects).await,
        tenth,
    );
}
