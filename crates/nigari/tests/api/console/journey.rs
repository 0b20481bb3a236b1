//! The example's three environments, run from the console alone by an approver of one namespace.

use super::log_in;
use crate::{
    sets::{guide::example_set, until_set},
    support::{
        assert_has, attempt,
        browser::{Browser, ENTER, console},
        command, kubectl,
        manual::checkout,
    },
    world::{VIEW, World, shared_kubeconfig},
};

const SERVICE: &str = "modules/service/main.tf";

async fn promote_prod(browser: &Browser, world: &World, revision: &str) {
    until_set(world, "AwaitingPromotion", revision).await;
    browser.press("gi").await;
    browser.click("Promote prod").await;
    browser.fill("reason", &format!("staging is fine{ENTER}")).await;
}

#[tokio::test]
async fn the_monorepo_goes_through_a_failure_its_fix_a_review_and_a_promotion() {
    let Some(browser) = Browser::start().await else { return };
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let (here, example) = (world.name.clone(), checkout().join("examples/monorepo/."));
    world.scratch.remove("repo/main.tf");
    attempt(command("cp").arg("-r").arg(example).arg(world.scratch.path("repo")), "")
        .await
        .unwrap();
    let first = world.scratch.commit(&[]).await;
    world.start_manager("").await;
    let set = example_set(&world)
        .replace("approvePlan: auto", r#"approvePlan: << if ne .env "prod" >>auto<< end >>"#)
        .replace(" maxParallel: 2,", "");
    kubectl(&world.kubeconfig, &format!("apply -n {here} -f -"), &set).await.unwrap();
    let rights = [
        VIEW,
        "get,list,watch terraformsets,promotions,secrets,events",
        "create,delete approvals,promotions",
    ];
    let (_console, url) = console(&world.kubeconfig, "--shared").await;
    log_in(&browser, &url, &world.account("ada", &rights).await).await;

    // Only the first of prod's three can be planned yet. The review has the others follow it.
    promote_prod(&browser, &world, &first).await;
    browser.until("Review 1 plan").await;
    browser.audit("inbox").await;
    browser.click("Review 1 plan").await;
    browser.until("terraform_data.network").await;
    browser.audit("review").await;
    for resource in ["terraform_data.network", "terraform_data.database", "terraform_data.service"]
    {
        browser.until(resource).await;
        browser.click("Approve this plan").await;
        browser.click("Approve and apply").await;
    }
    browser.until("No plan is left to review").await;
    browser.press("gs").await;
    browser.until("All 9 members are ready").await;
    browser.audit("sets").await;

    let service = world.scratch.read(&format!("repo/{SERVICE}"));
    world.scratch.commit(&[(SERVICE, "resource {")]).await;
    browser.press("gi").await;
    browser.until("Objects in trouble (1)").await;
    browser.click("dev-application").await;
    browser.click("Read the log").await;
    browser.until_true("document.querySelector('.log mark')?.innerText.includes('rror: ')").await;

    let mended = service.replace("release = 1", "release = 2");
    let mended = world.scratch.commit(&[(SERVICE, &mended)]).await;
    promote_prod(&browser, &world, &mended).await;
    browser.until("Review 1 plan").await;
    browser.click("Reject").await;
    browser.fill("reason", "not on a Friday").await;
    browser.click("Reject").await;
    assert_has(&browser.until("Decided by you").await, "not on a Friday");
    browser.click("Withdraw").await;
    browser.click("Review 1 plan").await;
    assert_has(&browser.until("input.release").await, "1→2");
    browser.click("Approve this plan").await;
    browser.fill("reason", "it is Monday").await;
    browser.audit("approval").await;
    browser.click("Approve and apply").await;
    until_set(&world, "Reconciled", &mended).await;

    browser.visit(&format!("{url}sets/{here}/platform")).await;
    assert_has(&browser.until("All 9 members are ready").await, "staging is fine");
    browser.audit("set").await;
    browser.visit(&format!("{url}objects/{here}/prod-application/state")).await;
    browser.until("~module.service.terraform_data.service (input, output)").await;
    browser.audit("state").await;
    browser.click("Activity").await;
    browser.until(&format!("system:serviceaccount:{here}:ada: “it is Monday”")).await;
    browser.audit("activity").await;
    browser.finish("journey").await;
}
