//! Finding one's way: filters, history, the keyboard and the graph.

use futures::future::join_all;
use nigari_api::{Terraform, names::PULL_REQUEST};
use serde_json::{Value, json};

use crate::{
    support::{
        assert_has,
        browser::{Browser, ENTER, TAB, console},
    },
    world::{World, shared_kubeconfig},
};

const FOCUSED: &str = "document.activeElement.querySelector('strong')?.innerText";

async fn until_names(browser: &Browser, names: &str) {
    let shown = "[...document.querySelectorAll('.row strong')].map(it => it.innerText).join(' ')";
    browser.until_true(&format!("{shown} == '{names}'")).await;
}

#[tokio::test]
async fn filters_are_exact_and_back_restores_them_with_the_scroll_and_the_focus() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::without_manager(shared_kubeconfig().await).await;
    let other = world.neighbour().await;
    other.named("prod", json!({})).await;
    let label = async |name: &str, labels: Value, spec: Value| {
        world.named(name, spec).await;
        world.merge::<Terraform>(name, json!({ "metadata": { "labels": labels } })).await;
    };
    for name in ["prod", "preprod", "product-api"] {
        label(name, json!({ "env": name }), json!({})).await;
    }
    let copy = json!({ "planOnly": true, "branchPlanner": { "commit": "a".repeat(40) } });
    label("prod-pr-7", json!({ "env": "prod", PULL_REQUEST: "7" }), copy).await;
    let names = Vec::from_iter((0..80).map(|number| format!("zone-{number:02}")));
    join_all(names.iter().map(|name| world.named(name, json!({})))).await;
    let (_console, url) = console(&world.kubeconfig, "").await;
    browser.visit(&url).await;

    browser.choose("namespace", &other.name).await;
    until_names(&browser, "prod").await;
    browser.choose("namespace", &world.name).await;
    browser.fill("labels", "env=prod").await;
    until_names(&browser, "prod").await;
    browser.evaluate("document.querySelector('[name=copies]').click()").await;
    until_names(&browser, "prod prod-pr-7").await;
    browser.back().await;
    until_names(&browser, "prod").await;
    browser.back().await;
    browser.until("zone-00").await;
    browser.fill("labels", "env notin (prod").await;
    browser.until("That is no selector").await;
    browser.fill("labels", ", preprod), env").await;
    until_names(&browser, "product-api").await;
    browser.back().await;
    browser.until("zone-00").await;
    browser.audit("fleet").await;

    // Tab and j move one and the same focus.
    browser.evaluate("document.activeElement.blur()").await;
    browser.press(&format!("j{TAB}j")).await;
    assert_eq!(browser.evaluate(FOCUSED).await, "product-api");
    browser.press(&"j".repeat(61)).await;
    assert_eq!(browser.evaluate(FOCUSED).await, "zone-60");
    let scroll = browser.evaluate("scrollY").await;
    assert!(scroll.as_f64() > Some(2000.0), "{scroll}");
    browser.press(ENTER).await;
    browser.until("Runs and state").await;
    browser.back().await;
    browser.until_true(&format!("{FOCUSED} == 'zone-60' && scrollY == {scroll}")).await;

    // A dialog hands the focus back.
    browser.press("?").await;
    browser.until("Next and previous row").await;
    browser.press(ENTER).await;
    browser.until_true(&format!("{FOCUSED} == 'zone-60'")).await;
    browser.press("gt").await;
    browser.until("Open a terminal").await;
    browser.audit("terminals").await;
    browser.finish("places").await;
}

#[tokio::test]
async fn the_graph_has_every_edge_and_whole_names_marks_a_cycle_and_shows_what_a_change_reaches() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::without_manager(shared_kubeconfig().await).await;
    let long = |end| format!("platform-production-eu-west-1-payments-{end}");
    let (network, database, shop) = (long("network"), long("database"), long("shop"));
    let needs = [
        ("a", vec!["b"]),
        ("b", vec!["c"]),
        ("c", vec!["a"]),
        ("after", vec!["c"]),
        ("self", vec!["self"]),
        (&network, vec![]),
        (&database, vec![&network]),
        (&shop, vec![&network, &database]),
        ("monitor", vec![&network, &shop, "typo"]),
    ];
    let mut edges = Vec::new();
    for (name, others) in &needs {
        let named = Vec::from_iter(others.iter().map(|it| json!({ "name": it })));
        world.named(name, json!({ "dependsOn": named })).await;
        edges.extend(others.iter().map(|other| format!("{name} depends on {other}")));
    }
    edges.sort();
    let (_console, url) = console(&world.kubeconfig, &format!("-n {}", world.name)).await;
    browser.visit(&url.replace("/?", "/graph?")).await;
    browser.until("A cycle, in which none can run").await;
    let texts = async |selector: &str| {
        let all = format!("[...document.querySelectorAll('{selector}')]");
        let here = &world.name;
        browser
            .evaluate(&format!("{all}.map(it => it.textContent.replaceAll('{here}/', '')).sort()"))
            .await
    };
    assert_eq!(texts(".edges path").await, json!(edges));
    assert_eq!(
        texts(".edges .cycle").await,
        json!(["a depends on b", "b depends on c", "c depends on a", "self depends on self"])
    );
    assert_has(&texts(".node text").await.to_string(), "\"payments-database\"");

    // No arrow passes through a box, and no two share a stretch.
    let clashes = "[...document.querySelectorAll('.graph svg')].flatMap(svg => {
        const boxes = [...svg.querySelectorAll('rect')].map(it => it.getBBox());
        const ways = [...svg.querySelectorAll('path')].map(it => [.2, .3, .4, .5, .6].map(part => it.getPointAtLength(part * it.getTotalLength())));
        const isInBox = ({ x, y }) => boxes.some(it => x > it.x + 1 && x < it.x + it.width - 1 && y > it.y + 1 && y < it.y + it.height - 1);
        const isNear = (one, other) => one.filter(a => other.some(b => Math.hypot(a.x - b.x, a.y - b.y) < 4)).length > 1;
        return ways.filter(way => way.some(isInBox) || ways.some(other => other != way && isNear(way, other)));
    }).length";
    assert_eq!(browser.evaluate(clashes).await, 0);
    browser.audit("graph").await;

    browser.evaluate(&format!("document.querySelector('.node[href$={database}]').focus()")).await;
    browser.press(ENTER).await;
    browser.until(&format!("{database} reaches 2 objects")).await;
    assert_eq!(texts(".names a").await, json!(["monitor", shop]));
    browser.audit("reach").await;
    browser.finish("reach").await;
}
