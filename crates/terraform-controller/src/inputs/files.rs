//! What a run gets as files: mapped Secret keys, the CLI configuration and backend settings.

use std::collections::BTreeMap;

use hcl::{Attribute, Body, Expression, Identifier};
use k8s_openapi::ByteString;
use nigari_api::{
    Reason, Terraform,
    terraform::{DataKind, FileLocation, Reference},
};
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_tofu::redact::Secrecy;

use super::data;
use crate::{
    inputs::data::{DataReader, ReadData},
    model::{Exemptions, Files, Mapped},
};

/// The files are sent to the runner in one message.
const MAX_BYTES: usize = 2 << 20;
/// Backend settings that are maps or lists. Any other is a string, even if it looks like JSON.
const STRUCTURED: [&str; 13] = [
    "allowed_account_ids",
    "assume_role",
    "assume_role_with_web_identity",
    "config_paths",
    "endpoints",
    "forbidden_account_ids",
    "headers",
    "impersonate_service_account_delegates",
    "labels",
    "lock_tags",
    "shared_config_files",
    "shared_credentials_files",
    "state_tags",
];
/// Backend settings in which a line break could be part of an existing state's name.
const NAMING: [&str; 7] =
    ["key", "name", "path", "prefix", "schema_name", "workspace_dir", "workspace_key_prefix"];
/// Limits nesting, because the HCL parser is recursive.
const MAX_BRACKETS: usize = 16;

/// Adds to `secrets` the backend settings that came from Secrets.
pub(super) async fn collect(
    reader: &DataReader<'_>,
    object: &Terraform,
    secrets: &mut Vec<String>,
    exemptions: &mut Exemptions,
) -> Result<Files, Problem> {
    let files = Files {
        mapped: mapped(reader, object).await?,
        cli_config: ByteString(cli_config(reader, object).await?),
        backend_settings: backend_settings(reader, object, secrets, exemptions).await?,
    };
    let contents =
        files.mapped.iter().map(|file| file.content.0.len()).chain(secrets.iter().map(String::len));
    if contents.sum::<usize>() + files.cli_config.0.len() + files.backend_settings.len() > MAX_BYTES
    {
        let message = format!(
            "fileMappings, cliConfigSecretRef, backendConfigsFrom and readInputsFromSecrets are past \
             {} MiB together; mount large files through runnerPodTemplate",
            MAX_BYTES >> 20
        );
        return Err(Problem::permanent(Reason::InitFailed, message));
    }
    Ok(files)
}

async fn mapped(reader: &DataReader<'_>, object: &Terraform) -> Result<Vec<Mapped>, Problem> {
    let mut files = Vec::new();
    for mapping in object.spec.file_mappings.iter().flatten() {
        let source =
            Reference::new("fileMappings", DataKind::Secret, &mapping.secret_ref.name, None);
        let key = mapping.secret_ref.key.as_deref().unwrap_or_default();
        let content =
            source.read(reader, &Key::of(object), Reason::InitFailed).await?.get(key).cloned();
        let content = content.ok_or_else(|| {
            source.unusable(Reason::InitFailed, &format!("has no key {key:?}; add it"))
        })?;
        reader.hold(content.len()).await?;
        let in_home = mapping.location == FileLocation::Home;
        files.push(Mapped { path: mapping.path.clone(), in_home, content: ByteString(content) });
    }
    Ok(files)
}

pub(super) fn cli_config_of(object: &Terraform) -> Option<Key> {
    let secret = object.spec.cli_config_secret_ref.as_ref()?;
    Some(
        Key::of(object)
            .resolve(secret.namespace.as_ref(), secret.name.as_deref().unwrap_or_default()),
    )
}

async fn cli_config(reader: &DataReader<'_>, object: &Terraform) -> Result<Vec<u8>, Problem> {
    let Some(secret) = cli_config_of(object) else { return Ok(Vec::new()) };
    reader.cluster.permit(&Key::of(object), "Secret", &secret)?;
    let source = Reference::new("cliConfigSecretRef", DataKind::Secret, &secret.name, None);
    let data = source.read(reader, &secret, Reason::NoEngine).await?;
    match data.first_key_value() {
        Some((key, content)) if key.ends_with(".tfrc") && data.len() == 1 => Ok(content.clone()),
        _ => {
            Err(source.unusable(Reason::NoEngine, "must have exactly one key, which ends in .tfrc"))
        }
    }
}

async fn backend_settings(
    reader: &DataReader<'_>,
    object: &Terraform,
    secrets: &mut Vec<String>,
    exemptions: &mut Exemptions,
) -> Result<String, Problem> {
    let mut settings = BTreeMap::new();
    for from in object.spec.backend_configs_from.iter().flatten() {
        let source = Reference::new("backendConfigsFrom", from.kind, &from.name, from.optional);
        let data = source.read(reader, &Key::of(object), Reason::InitFailed).await?;
        let chosen = from.keys.clone().filter(|keys| !keys.is_empty());
        for key in chosen.unwrap_or_else(|| data::value_keys(&data).cloned().collect()) {
            let Some(text) = source.text(&data, &key, Reason::InitFailed)? else { continue };
            reader.hold(text.len()).await?;
            if from.kind == DataKind::Secret {
                secrets.push(text.to_owned());
                match Secrecy::of(&key, text) {
                    _ if data.plain.contains(&key) => exemptions.plain_texts.push(text.to_owned()),
                    Secrecy::None => exemptions.plain_texts.push(text.to_owned()),
                    Secrecy::InLogs => exemptions.settings.push(text.to_owned()),
                    Secrecy::Whole => {}
                }
            }
            let setting = setting(&key, text).ok_or_else(|| {
                source.unusable(Reason::InitFailed, &format!("has {key:?}, which is no valid setting or has more than {MAX_BRACKETS} brackets; correct it, or list the others in keys"))
            })?;
            settings.insert(key, setting);
        }
    }
    hcl::format::to_string(&Body::from_iter(settings.into_values()))
        .map_err(Problem::of(Reason::InitFailed, "write the backend's settings"))
}

fn setting(key: &str, text: &str) -> Option<Attribute> {
    let value = match STRUCTURED.contains(&key) {
        true if text.matches(['[', '{', '(']).count() > MAX_BRACKETS => return None,
        true => text.trim().parse::<hcl::edit::expr::Expression>().ok()?.into(),
        false if NAMING.contains(&key) => Expression::String(text.to_owned()),
        false => Expression::String(without_stray_line_break(text).to_owned()),
    };
    Some(Attribute::new(Identifier::new(key).ok()?, value))
}

/// Strips the line break that `echo` and editors add to a password. Multi-line text is unchanged.
fn without_stray_line_break(text: &str) -> &str {
    Some(text.trim_end_matches(['\r', '\n'])).filter(|line| !line.contains('\n')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_text_unless_its_name_says_otherwise() {
        let written = |key, text| hcl::format::to_string(&setting(key, text)?).ok();
        assert_eq!(
            written("credentials", "{\"a\":\n${b}}").unwrap(),
            "credentials = \"{\\\"a\\\":\\n$${b}}\"\n"
        );
        assert_eq!(
            written("endpoints", "{ s3 = \"x\" }\n").unwrap(),
            "endpoints = {\n  s3 = \"x\"\n}\n"
        );
        assert_eq!(written("password", "a\r\n").unwrap(), "password = \"a\"\n");
        assert_eq!(written("key", "a\n").unwrap(), "key = \"a\\n\"\n");
        assert_eq!([written("endpoints", "{}\nkey = 1"), written("a.b", "")], [None, None]);
    }
}
