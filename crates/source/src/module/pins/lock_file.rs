//! Reads `.terraform.lock.hcl`, whether OpenTofu or Terraform wrote it.
//!
//! Each engine resolves a short provider `source` against its own registry, and ignores entries
//! locked under the other's.

use std::{collections::BTreeMap, path::Path};

use hcl::{Block, edit::expr::Expression};

use crate::{
    Error,
    module::{Module, config},
};

const NAME: &str = ".terraform.lock.hcl";
const DEFAULT_REGISTRIES: [&str; 2] = ["registry.opentofu.org", "registry.terraform.io"];
/// Each registry builds these providers itself, so their hashes differ. Others are identical.
const REBUILT_NAMESPACE: &str = "hashicorp/";

/// The entries, by their addresses.
#[derive(Default)]
pub(super) struct LockFile(BTreeMap<String, Entry>);

#[derive(Default)]
struct Entry {
    version: String,
    hashes: Vec<String>,
}

impl LockFile {
    /// Call it inside [`config::with_parser_stack`].
    pub fn parse(text: &str) -> Option<Self> {
        let mut entries = BTreeMap::<String, Entry>::new();
        let read = config::visit(NAME, text, &mut |keys, value| {
            if let [block, address, setting @ ..] = keys
                && block == "provider"
            {
                let entry = entries.entry(address.clone()).or_default();
                match (setting.first().map(String::as_str), value.and_then(Expression::as_str)) {
                    (Some("version"), Some(version)) => entry.version = version.to_owned(),
                    (Some("hashes"), Some(hash)) => entry.hashes.push(hash.to_owned()),
                    _ => {}
                }
            }
        });
        read.ok().map(|()| Self(entries))
    }

    /// A short source matches either default registry; see [`Module::lock_file_for`].
    pub fn has_source(&self, source: &str) -> bool {
        let short = match source.matches('/').count() {
            0 => format!("{REBUILT_NAMESPACE}{source}"),
            1 => source.to_owned(),
            _ => return self.0.contains_key(source),
        };
        DEFAULT_REGISTRIES.iter().any(|host| self.0.contains_key(&format!("{host}/{short}")))
    }

    pub fn has_type(&self, name: &str) -> bool {
        self.0.keys().any(|address| address.rsplit('/').next() == Some(name))
    }

    /// Copies, under `registry`, of the entries that only the other default registry has.
    fn missing_under(&self, registry: &str) -> Vec<(String, Block)> {
        let carried = self.0.iter().filter_map(|(address, entry)| {
            let (host, short) = address.split_once('/')?;
            let own = format!("{registry}/{short}");
            if !DEFAULT_REGISTRIES.contains(&host) || self.0.contains_key(&own) {
                return None;
            }
            let has_hashes = !entry.hashes.is_empty() && !short.starts_with(REBUILT_NAMESPACE);
            let block = Block::builder("provider")
                .add_label(own)
                .add_attribute(("version", entry.version.as_str()))
                .add_attributes(has_hashes.then(|| ("hashes", entry.hashes.clone())));
            Some((short.to_owned(), block.build()))
        });
        carried.collect()
    }
}

impl Module {
    /// The lock file in `directory`, with the other engine's entries copied under `registry`, and
    /// the copied providers as `NAMESPACE/TYPE`. `init` drops the entries that it does not use.
    ///
    /// `None` if there is nothing to add, or the file is missing or invalid. Blocks.
    pub fn lock_file_for(
        directory: &Path,
        registry: &str,
    ) -> Result<Option<(String, Vec<String>)>, Error> {
        let extend = || {
            let text = config::read(&directory.join(NAME)).ok()?;
            let (providers, blocks): (Vec<_>, Vec<_>) =
                LockFile::parse(&text)?.missing_under(registry).into_iter().unzip();
            let added = hcl::format::to_string(&hcl::Body::from_iter(blocks)).ok()?;
            (!providers.is_empty()).then(|| (format!("{text}\n{added}"), providers))
        };
        config::with_parser_stack(directory, || Ok(extend()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_files_lack_nothing_once_the_other_engines_entries_are_copied() {
        let file = "provider \"registry.terraform.io/team/x\" {\n  version = \"1.0.0\"\n  hashes = [\"h1:a=\"]\n}\n";
        nigari_testing::text(&[file], |text| {
            let missing = |text: &str| {
                let read =
                    || Ok(LockFile::parse(text).map(|it| it.missing_under(DEFAULT_REGISTRIES[0])));
                config::with_parser_stack(Path::new(""), read).unwrap()
            };
            let Some(blocks) = missing(text) else { return };
            let added = hcl::Body::from_iter(blocks.into_iter().map(|it| it.1));
            let whole = format!("{text}\n{}", hcl::format::to_string(&added).unwrap());
            assert_eq!(missing(&whole), Some(Vec::new()));
        });
    }
}
