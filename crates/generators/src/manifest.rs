//! Reads a set from a manifest, as strictly as the API server would.

use nigari_api::{TerraformSet, set::TerraformSetSpec};
use nigari_base::text::{suggestion, unfit_field, unlisted};
use serde_json::{Value, json};

use crate::data;

const KIND: &str = "TerraformSet";

/// The one `TerraformSet` among the documents of `text`.
pub fn parse_set(text: &str) -> Result<TerraformSet, String> {
    let documents = serde_saphyr::from_multiple_with_options::<Value>(text, data::options());
    let documents = unlisted(documents.map_err(|error| error.to_string())?);
    let (sets, others): (Vec<_>, Vec<_>) = documents.partition(|it| it["kind"] == KIND);
    let [document] = &sets[..] else {
        let misspelt = others.iter().find(|it| !it["spec"]["generators"].is_null());
        return Err(
            match misspelt.and_then(|it| it["kind"].as_str()).filter(|_| sets.is_empty()) {
                Some(kind) => format!("its kind is {kind}{}", suggestion(kind, [KIND])),
                None => format!("it must hold one {KIND}, and has {}", sets.len()),
            },
        );
    };
    let schema = json!(schemars::schema_for!(TerraformSetSpec));
    if let Some(complaint) = unfit_field(&document["spec"], &schema) {
        return Err(format!("spec.{complaint}"));
    }
    let set: TerraformSet =
        serde_path_to_error::deserialize(document).map_err(|error| error.to_string())?;
    if set.metadata.name.is_none() {
        return Err("it has no metadata.name".to_owned());
    }
    if set.spec.git.is_some() == set.spec.source_ref.is_some() {
        return Err("set exactly one of spec.git and spec.sourceRef".to_owned());
    }
    Ok(set)
}
