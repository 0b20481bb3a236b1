//! Downloads a Flux artifact and checks its digest.

use std::{path::Path, sync::OnceLock, time::Duration};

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

/// Streams `url` into the file `into`, and fails unless it matches `digest`.
pub(crate) async fn download(url: &str, digest: &str, into: &Path) -> Result<(), Error> {
    let shown = redact_url(url);
    let address = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let address = address.ok_or_else(|| Error::BadUrl {
        url: shown.clone(),
        problem: "an artifact needs an http or https URL",
    })?;
    let (name, mut hash) = hash_for(digest)?;

    let failed =
        |error: reqwest::Error| Error::Download { url: shown.clone(), source: error.without_url() };
    let response = client().map_err(failed)?.get(address).send().await;
    let mut response = response.and_then(reqwest::Response::error_for_status).map_err(failed)?;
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

fn client() -> reqwest::Result<&'static reqwest::Client> {
    static CLIENT: OnceLock<reqwest::Client> = OnceLock::new();
    if let Some(client) = CLIENT.get() {
        return Ok(client);
    }
    // An image without system certificates can still reach Flux, which serves plain HTTP.
    let client =
        patient_client().build().or_else(|_| patient_client().tls_certs_only([]).build())?;
    Ok(CLIENT.get_or_init(|| client))
}

/// A client with the time limits of a download.
pub(crate) fn patient_client() -> reqwest::ClientBuilder {
    // An error only means that a provider is installed already.
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .connect_timeout(CONNECT_LIMIT)
        .read_timeout(READ_LIMIT)
        .timeout(DOWNLOAD_LIMIT)
}
