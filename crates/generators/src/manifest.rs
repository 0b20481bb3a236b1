//! Reads a set from a manifest, as strictly as the API server would.

use nigari_api::{TerraformSet, set::TerraformSetSpec};
use nigari_base::text::unknown_field;
use serde_json::{Value, json};

use crate::data;

/// The one `TerraformSet` among the documents of `text`.
pub fn parse_set(text: &str) -> Result<TerraformSet, String> {
    let documents = serde_saphyr::from_multiple_with_options::<Value>(text, data::options());
    let mut documents = documents.map_err(|error| error.to_string())?;
    documents.retain(|document| document["kind"] == "TerraformSet");
    let [document] = &documents[..] else {
        return Err(format!("it must hold one TerraformSet, and has {}", documents.len()));
    };
    let schema = json!(schemars::schema_for!(TerraformSetSpec));
    if let Some(complaint) = unknown_field(&document["spec"], &schema) {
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
