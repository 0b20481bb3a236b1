//! The copy in the trust namespace stays whole and current.

use nigari_store::{
    kept::{KeptStates, Note},
    state_secret::StateSecret,
};
use serde_json::{Value, json};

use crate::{
    support::{eventually, plane::Plane},
    world::{World, shared_kubeconfig, text},
};

#[tokio::test]
async fn a_copy_that_cannot_get_its_first_slices_keeps_what_it_had() {
    let world = World::without_manager(shared_kubeconfig().await).await;
    let origin = StateSecret {
        namespace: world.name.clone(),
        workspace: "default".into(),
        suffix: "app".into(),
    };
    let note = |serial, packed: &[u8]| Note {
        origin: origin.clone(),
        object: "app".into(),
        lineage: "l".into(),
        serial,
        resources: 1,
        bytes: packed.len() as u64,
        made_at: jiff::Timestamp::now(),
        released_at: None,
    };
    let (small, large) = (b"small".to_vec(), vec![1; 2 << 20]);
    let copies = KeptStates::of(&world.client, &world.name);
    copies.put(&note(1, &small), &small, None).await.unwrap();

    // Without `create`, it swaps the head and then fails at the first slice.
    let token = world.account("keeper", &["get,list,update secrets,terraforms"]).await;
    let hindered = Plane::at(&world.kubeconfig).await.with_token(&token).client;
    let hindered = KeptStates::of(&hindered, &world.name);
    let earlier = eventually("it may read", async || hindered.find(&origin).await.ok()?).await;
    hindered.put(&note(2, &large), &large, Some(&earlier)).await.unwrap_err();

    let kept = copies.find(&origin).await.unwrap().unwrap();
    assert_eq!((kept.note.serial, copies.read(&kept).await.unwrap()), (1, small));
}

#[tokio::test]
async fn the_copy_follows_an_apply_that_reaches_its_serial_again_after_a_rollback() {
    let world = World::start().await;
    let app = world.automatic("app", json!({})).await;
    for value in ["two", "three"] {
        app.until_ready().await;
        app.edit(json!({ "vars": text(value) })).await;
    }
    app.until_ready().await;
    let pull = async |options: &str| -> Value {
        serde_json::from_str(&world.exits(0, &format!("state pull app {options}")).await).unwrap()
    };
    let abandoned = pull("").await;
    let backups = world.exits(0, "state backups app -o json").await;
    let backups: Vec<Value> = serde_json::from_str(&backups).unwrap();
    let latest = backups.last().unwrap()["id"].as_str().unwrap();
    world.exits(0, &format!("state restore app {latest}")).await;

    let has_applied = async || {
        let now = pull("").await;
        (now["serial"] == abandoned["serial"] && now != abandoned).then_some(now)
    };
    let current = eventually("the serial is reached again", has_applied).await;
    eventually("the copy follows", async || {
        (pull("--version kept").await == current).then_some(())
    })
    .await;
}
