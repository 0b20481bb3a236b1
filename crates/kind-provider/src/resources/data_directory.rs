//! `kind_data_directory`: the directory that nodes share, and whether a destroy empties it.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Apply, Plan, Resource, check_absolute, known};
use crate::{
    data::DataRoot,
    plugin::{
        schema::{BOOL, Block, STRING, Use},
        value::{is_known, text},
    },
};

pub struct DataDirectory;

fn root(state: &Value) -> DataRoot<'_> {
    DataRoot { root: Path::new(text(&state["root"])), owner: text(&state["owner"]) }
}

/// Data is wiped only if both the resource's `preserve` and the provider's `preserve_data` are off.
fn wipes(state: &Value, preserve_data: bool) -> bool {
    state["preserve"] == false && !preserve_data
}

#[tonic::async_trait]
impl Resource for DataDirectory {
    fn schema(&self) -> Block {
        Block::default()
            .with(Use::Required, STRING, "root owner helper_image")
            .with(Use::Required, BOOL, "preserve")
            .with(Use::Computed, STRING, "path")
    }

    fn validate(&self, config: &Value) -> Result<()> {
        let has_colon = known(&config["root"]).is_some_and(|root| root.contains(':'));
        ensure!(!has_colon, "root may not have a colon in it, because no node could mount it");
        check_absolute(config, "root")
    }

    async fn read(&self, state: Value) -> Result<Value> {
        let exists = root(&state).shared().symlink_metadata().is_ok();
        Ok(if exists { state } else { Value::Null })
    }

    async fn plan(&self, plan: &mut Plan) -> Result<()> {
        // A new root is an update: a replacement would look like a destroy, and wipe the data.
        let stays = plan.is_update() && plan.prior["root"] == plan.next["root"];
        if plan.is_update() && !stays {
            plan.next["path"] = Value::Null;
            plan.warnings.push((
                format!("This leaves {} as it is", root(&plan.prior).shared().display()),
                "Nothing in it is moved to the new directory, and no later destroy wipes it."
                    .to_owned(),
            ));
        }
        if !plan.prior.is_null() && plan.next.is_null() && wipes(&plan.prior, plan.preserve_data) {
            let old = root(&plan.prior);
            old.check_may_wipe()?;
            plan.warnings.push((
                format!("This wipes {}", old.shared().display()),
                "Everything in it will be deleted. To keep it, add -var preserve_stateful_data=true."
                    .to_owned(),
            ));
        }
        if plan.next.is_null() || !is_known(&plan.next["root"]) {
            return Ok(());
        }
        if wipes(&plan.next, plan.preserve_data) && is_known(&plan.next["owner"]) {
            // A renamed cluster still owns its directory.
            let before = stays.then(|| root(&plan.prior).check_may_wipe());
            before.filter(Result::is_ok).unwrap_or_else(|| root(&plan.next).check_may_wipe())?;
        }
        plan.next["path"] = root(&plan.next).shared().display().to_string().into();
        Ok(())
    }

    async fn apply(&self, Apply { prior, next, preserve_data, .. }: &mut Apply) -> Result<()> {
        if next.is_null() {
            return match wipes(prior, *preserve_data) {
                true => root(prior).wipe(text(&prior["helper_image"])).await,
                false => Ok(()),
            };
        }
        root(next).prepare(prior["root"] == next["root"] && root(prior).is_ours())?;
        next["path"] = root(next).shared().display().to_string().into();
        Ok(())
    }
}
