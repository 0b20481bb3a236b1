//! Releases of OpenTofu and Terraform, verified as their own installers verify them.

use std::fs::File;

use jiff::Timestamp;
use nigari_api::terraform::{Engine, EngineName};
use url::Url;

use super::{SETTLED_FRESH_FOR, join, openpgp::Keys, store::Store};
use crate::settings::DownloadSettings;

struct Publisher {
    key: &'static str,
    /// The suffixes to try on the checksum file's name, to find its signature.
    signatures: &'static [&'static str],
}

const OPENTOFU: Publisher =
    Publisher { key: include_str!("keys/opentofu.asc"), signatures: &["gpgsig"] };
/// Releases from before April 2021 are signed with the current key only in the second file.
const HASHICORP: Publisher =
    Publisher { key: include_str!("keys/hashicorp.asc"), signatures: &["sig", "72D7468F.sig"] };

/// The release's zip file. Its checksum is verified at each use, even if it is cached.
pub(super) async fn archive(
    store: &Store<'_>,
    settings: &DownloadSettings,
    engine: &Engine,
    platform: &str,
) -> Result<File, String> {
    let (program, version) = (engine.program(), &engine.version);
    let (publisher, release) = match engine.name {
        Some(EngineName::Terraform) => {
            (HASHICORP, join(&settings.terraform_mirror, &format!("./{version}/"))?)
        }
        _ => (OPENTOFU, join(&settings.tofu_mirror, &format!("v{version}/"))?),
    };
    let sums_url = join(&release, &format!("{program}_{version}_SHA256SUMS"))?;
    let sums = store.document(&sums_url, SETTLED_FRESH_FOR).await?.bytes;
    let file = format!("{program}_{version}_{platform}.zip");
    let sum = sum_of(&file, &sums).ok_or_else(|| format!("its checksums do not list {file}"))?;
    match &engine.sha256 {
        // A listed sum pins the exact file, so no signature is needed.
        Some(listed) if listed.iter().any(|it| it.eq_ignore_ascii_case(&sum)) => {}
        Some(_) => {
            return Err(format!(
                "{file} has the SHA-256 {sum}, which spec.engine.sha256 does not list"
            ));
        }
        None => {
            let keys = Keys::parse(&format!("{}\n{}", publisher.key, settings.mirror_keys))?;
            if let Err(why) = verify(store, &publisher, &keys, &sums_url, &sums).await {
                // Drop the cached copy, so that a corrected mirror takes effect at once.
                store.forget(&sums_url);
                return Err(format!(
                    "its checksums have no valid signature: {why}. Serve the release's signature \
                     from the mirror, give the manager the mirror's own key with --mirror-keys, \
                     or list the file's sum in spec.engine.sha256"
                ));
            }
        }
    }
    store.archive(&join(&release, &file)?, &sum).await
}

async fn verify(
    store: &Store<'_>,
    publisher: &Publisher,
    keys: &Keys,
    sums_url: &Url,
    sums: &[u8],
) -> Result<(), String> {
    let mut complaint = None;
    for ending in publisher.signatures {
        let url = join(sums_url, &format!("{}.{ending}", sums_url.path()))?;
        let signature = store.document(&url, SETTLED_FRESH_FOR).await;
        match signature.and_then(|it| keys.verify(sums, &it.bytes, Timestamp::now())) {
            Ok(()) => return Ok(()),
            Err(why) => complaint = complaint.or(Some(why)),
        }
        store.forget(&url);
    }
    Err(complaint.unwrap_or_default())
}

fn sum_of(file: &str, sums: &[u8]) -> Option<String> {
    String::from_utf8_lossy(sums).lines().find_map(|line| {
        let (sum, name) = line.trim().split_once(char::is_whitespace)?;
        // `sha256sum --binary` puts a star before the name.
        let name = name.trim_start().trim_start_matches('*').rsplit('/').next()?;
        (name == file).then(|| sum.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_publishers_keys_have_the_documented_fingerprints() {
        let manual = include_str!("../../../../docs/downloads.md");
        for (publisher, fingerprint) in [
            (OPENTOFU, "E3E6E43D84CB852EADB0051D0C0AF313E5FD9F80"),
            (HASHICORP, "C874011F0AB405110D02105534365D9472D7468F"),
        ] {
            assert_eq!(Keys::parse(publisher.key).unwrap().primary_fingerprints(), [fingerprint]);
            assert!(manual.contains(fingerprint));
        }
    }
}
