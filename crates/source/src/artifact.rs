//! Downloads a Flux artifact and checks its digest.

use std::{path::Path, time::Duration};

use nigari_base::egress::{Egress, Route};
use percent_encoding::percent_decode_str;
use ring::digest;
use tokio::io::AsyncWriteExt;
use url::Url;

use crate::{
    Error,
    archive::{ARCHIVE_TOO_LARGE, MAX_ARCHIVE_BYTES},
    origin::redact_url,
};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
const READ_LIMIT: Duration = Duration::from_secs(60);
const DOWNLOAD_LIMIT: Duration = Duration::from_secs(600);

/// The kinds of source whose artifacts source-controller serves, as its paths spell them.
const FLUX_KINDS: [&str; 6] =
    ["gitrepository", "ocirepository", "bucket", "helmchart", "helmrepository", "externalartifact"];

/// The source whose artifact `url` names, as kind, namespace and name. source-controller serves it
/// as `/KIND/NAMESPACE/NAME/FILE`, and decodes the path before it reads it.
pub(crate) fn owner_of_artifact(url: &Url) -> Option<[String; 3]> {
    let decoded = percent_decode_str(url.path()).decode_utf8_lossy().to_lowercase();
    let mut segments = Vec::new();
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    let [kind, namespace, name, file] = *segments.last_chunk()?;
    (FLUX_KINDS.contains(&kind) && file.contains('.'))
        .then(|| [kind, namespace, name].map(str::to_owned))
}

/// Whether `url` names an artifact of this Flux source, and not of another.
pub fn is_artifact_of(url: &str, kind: &str, namespace: &str, name: &str) -> bool {
    let owner = Url::parse(url).ok().and_then(|url| owner_of_artifact(&url));
    owner.is_some_and(|owner| owner == [&*kind.to_lowercase(), namespace, name])
}

/// Streams `url` into the file `into`, and fails unless it matches `digest`. A redirect is not
/// followed: Flux sends none, and one could lead to another namespace's artifact.
pub(crate) async fn download(
    egress: &Egress,
    url: &str,
    digest: &str,
    into: &Path,
) -> Result<(), Error> {
    let shown = redact_url(url);
    let address = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let address = address.ok_or_else(|| Error::BadUrl {
        url: shown.clone(),
        problem: "an artifact needs an http or https URL",
    })?;
    let (name, mut hash) = hash_for(digest)?;

    let failed =
        |error: reqwest::Error| Error::Download { url: shown.clone(), source: error.without_url() };
    let route = egress.route(&address).await;
    let route = route.map_err(|source| Error::Egress { url: shown.clone(), source })?;
    // Building a client reads the system's certificates, which plain HTTP does not need.
    let is_plain = address.scheme() == "http" && route != Route::Proxied;
    let client = egress.client(route, |builder| match is_plain {
        true => patient(builder).tls_certs_only([]),
        false => patient(builder),
    });
    let response = client.map_err(failed)?.get(address).send().await;
    let mut response = response.and_then(reqwest::Response::error_for_status).map_err(failed)?;
    if response.status().is_redirection() {
        return Err(Error::BadUrl { url: shown, problem: "it redirects, which Flux never does" });
    }
    if response.content_length().is_some_and(|length| length > MAX_ARCHIVE_BYTES) {
        return Err(ARCHIVE_TOO_LARGE);
    }

    let mut file = tokio::fs::File::create(into).await.map_err(Error::io("create", into))?;
    let mut size = 0;
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        size += chunk.len() as u64;
        if size > MAX_ARCHIVE_BYTES {
            return Err(ARCHIVE_TOO_LARGE);
        }
        hash.update(&chunk);
        file.write_all(&chunk).await.map_err(Error::io("write", into))?;
    }
    file.flush().await.map_err(Error::io("write", into))?;

    let actual = format!("{name}:{}", hash.hex());
    if !actual.eq_ignore_ascii_case(digest) {
        return Err(Error::DigestMismatch { url: shown, expected: digest.to_owned(), actual });
    }
    Ok(())
}

/// The algorithms that Flux offers.
enum Hash {
    Sha2(Box<digest::Context>),
    Blake3(Box<blake3::Hasher>),
}

impl Hash {
    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha2(context) => context.update(bytes),
            Self::Blake3(hasher) => {
                hasher.update(bytes);
            }
        }
    }

    fn hex(&self) -> String {
        match self {
            Self::Sha2(context) => hex::encode(context.clone().finish()),
            Self::Blake3(hasher) => hex::encode(hasher.finalize().as_bytes()),
        }
    }
}

fn hash_for(digest: &str) -> Result<(&str, Hash), Error> {
    let bad = |problem| Error::BadDigest { digest: digest.to_owned(), problem };
    let (name, value) = digest.split_once(':').ok_or_else(|| bad("expected ALGORITHM:HEX"))?;
    let hash = match name {
        "sha256" => Hash::Sha2(Box::new(digest::Context::new(&digest::SHA256))),
        "sha384" => Hash::Sha2(Box::new(digest::Context::new(&digest::SHA384))),
        "sha512" => Hash::Sha2(Box::new(digest::Context::new(&digest::SHA512))),
        "blake3" => Hash::Blake3(Box::default()),
        _ => {
            return Err(bad(
                "set source-controller's --artifact-digest-algo to sha256, sha384, sha512 or blake3",
            ));
        }
    };
    if hex::decode(value).is_err() || value.len() != hash.hex().len() {
        return Err(bad("it is not a hex value of that algorithm's length"));
    }
    Ok((name, hash))
}

/// Gives a client the time limits of a download.
pub(crate) fn patient(builder: reqwest::ClientBuilder) -> reqwest::ClientBuilder {
    // An error only means that a provider is installed already.
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    builder.connect_timeout(CONNECT_LIMIT).read_timeout(READ_LIMIT).timeout(DOWNLOAD_LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_belongs_only_to_the_source_that_its_decoded_path_names() {
        for (path, is_ours) in [
            ("gitrepository/team/infra/1a.tar.gz", true),
            ("mounted/gitrepository/team/infra/sha256:1a.tar.gz", true),
            ("gitrepository/other/infra/1a.tar.gz", false),
            ("bucket/team/infra/1a.tar.gz", false),
            ("gitrepository/team/infra/../../other/infra/1a.tar.gz", false),
            ("gitrepository/team/infra/..%2F..%2Fother%2Finfra%2F1a.tar.gz", false),
            ("gitrepository/other/infra/1a.tar.gz?/gitrepository/team/infra/1a.tar.gz", false),
        ] {
            let url = format!("http://source-controller.example/{path}");
            assert_eq!(is_artifact_of(&url, "GitRepository", "team", "infra"), is_ours, "{path}");
        }
    }
}
