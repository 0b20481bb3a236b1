//! The flags with which the manager, the console and commands name the archive.

use std::{fs::File, io::Read};

use url::Url;

use crate::{Archive, Error, Keys};

const MAX_KEY_FILE_BYTES: u64 = 64 << 10;

#[allow(missing_docs, reason = "clap would show a doc comment in place of the command's own")]
#[derive(clap::Args)]
#[group(skip)]
pub struct Location {
    /// The archive: s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or a directory
    #[arg(long, global = true, value_name = "URL", env = "NIGARI_ARCHIVE_URL", value_parser = location)]
    pub archive_url: Option<Url>,
}

#[allow(missing_docs, reason = "clap would show a doc comment in place of the command's own")]
#[derive(clap::Args)]
#[group(skip)]
pub struct Access {
    #[command(flatten)]
    pub location: Location,
    /// The archive's keys, one on each line. The first encrypts, and any of them decrypts
    #[arg(long, global = true, value_name = "FILE", env = "NIGARI_ARCHIVE_KEY_FILE", value_parser = keys)]
    pub archive_key_file: Option<Keys>,
}

impl Location {
    /// `None` if no archive was named.
    pub fn open(&self) -> Result<Option<Archive>, Error> {
        self.archive_url.as_ref().map(Archive::open).transpose()
    }
}

fn location(text: &str) -> Result<Url, &'static str> {
    const USAGE: &str = "write s3://BUCKET, gs://BUCKET, az://CONTAINER or a directory, with no \
                         credentials or query. Name another S3 server in AWS_ENDPOINT_URL";
    let url = match text.contains("://") {
        true => Url::parse(text.trim()).ok(),
        false => std::path::absolute(text).ok().and_then(|path| Url::from_file_path(path).ok()),
    };
    let is_usable = |url: &Url| match url.scheme() {
        "s3" | "gs" | "az" => url.has_host() && url.username().is_empty() && url.query().is_none(),
        scheme => scheme == "file" && url.to_file_path().is_ok(),
    };
    url.filter(is_usable).ok_or(USAGE)
}

fn keys(path: &str) -> Result<Keys, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|it| it.take(MAX_KEY_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("failed to read it: {error}"))? as u64 > MAX_KEY_FILE_BYTES {
        return Err(format!(
            "it is over {} KiB; name the file with the keys",
            MAX_KEY_FILE_BYTES >> 10
        ));
    }
    Keys::parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_file_is_read_up_to_its_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let of_size = |size: usize| {
            std::fs::write(&file, "ab".repeat(32) + &"\n".repeat(size - 64)).unwrap();
            keys(file.path().to_str().unwrap()).err()
        };
        assert_eq!(of_size(64 << 10), None);
        assert!(of_size((64 << 10) + 1).unwrap().starts_with("it is over 64 KiB"));
        assert!(keys("/dev/zero").unwrap_err().starts_with("it is over 64 KiB"));
    }
}
