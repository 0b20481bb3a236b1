//! Reading and writing the bucket.

use std::{fmt, sync::Arc, time::Duration};

use futures::TryStreamExt;
use object_store::{
    ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use url::Url;

use crate::Error;

/// For one request, which may carry a whole state.
const REQUEST_LIMIT: &str = "5m";
/// Above the largest state, with its envelope.
const MAX_RECORD_BYTES: u64 = 300 << 20;

/// A bucket or directory. Paths are those of `layout`.
#[derive(Clone)]
pub struct Archive(Arc<dyn ObjectStore>);

fn failed<E: fmt::Display>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |error| Error::Bucket { action, why: error.to_string() }
}

impl Archive {
    /// Takes credentials from the environment, as each cloud's own tools do. Sends no request.
    pub fn open(url: &Url) -> Result<Self, Error> {
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(30),
            ..RetryConfig::default()
        };
        let (limit, bucket) = (ClientConfigKey::Timeout, &url[..url::Position::BeforePath]);
        let open = || -> object_store::Result<Arc<dyn ObjectStore>> {
            let store: Arc<dyn ObjectStore> = match url.scheme() {
                "s3" => Arc::new(
                    AmazonS3Builder::from_env()
                        .with_config(AmazonS3ConfigKey::Client(limit), REQUEST_LIMIT)
                        .with_url(bucket)
                        .with_retry(retry)
                        .build()?,
                ),
                "gs" => Arc::new(
                    GoogleCloudStorageBuilder::from_env()
                        .with_config(GoogleConfigKey::Client(limit), REQUEST_LIMIT)
                        .with_url(bucket)
                        .with_retry(retry)
                        .build()?,
                ),
                "az" => Arc::new(
                    MicrosoftAzureBuilder::from_env()
                        .with_config(AzureConfigKey::Client(limit), REQUEST_LIMIT)
                        .with_url(bucket)
                        .with_retry(retry)
                        .build()?,
                ),
                _ => {
                    let dir =
                        LocalFileSystem::new_with_prefix(url.to_file_path().unwrap_or_default())?;
                    return Ok(Arc::new(dir.with_automatic_cleanup(true)));
                }
            };
            Ok(Arc::new(PrefixStore::new(store, Path::from_url_path(url.path())?)))
        };
        open().map(Self).map_err(failed("open"))
    }

    /// Stores a record whole, or not at all.
    pub async fn put(&self, path: &str, bytes: Vec<u8>) -> Result<(), Error> {
        self.0.put(&path.into(), bytes.into()).await.map(drop).map_err(failed("write to"))
    }

    /// `None` if there is no such record.
    pub async fn get(&self, path: &str) -> Result<Option<Vec<u8>>, Error> {
        match self.0.get(&path.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Ok(found) if found.meta.size > MAX_RECORD_BYTES => {
                Err(Error::Record { path: path.to_owned(), why: "is larger than any record" })
            }
            found => {
                let bytes = found.map_err(failed("read"))?.bytes().await;
                bytes.map(|bytes| Some(bytes.into())).map_err(failed("read"))
            }
        }
    }

    /// Succeeds if there is no such record, too.
    pub async fn delete(&self, path: &str) -> Result<(), Error> {
        match self.0.delete(&path.into()).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => deleted.map_err(failed("delete from")),
        }
    }

    /// Calls `visit` with each path below `directory`, in no order.
    pub async fn visit(&self, directory: &str, mut visit: impl FnMut(&str)) -> Result<(), Error> {
        let mut listing = self.0.list(Some(&directory.into()));
        while let Some(found) = listing.try_next().await.map_err(failed("list"))? {
            visit(found.location.as_ref());
        }
        Ok(())
    }

    /// The paths below `directory`, sorted.
    pub async fn list(&self, directory: &str) -> Result<Vec<String>, Error> {
        let mut paths = Vec::new();
        self.visit(directory, |path| paths.push(path.to_owned())).await?;
        paths.sort();
        Ok(paths)
    }
}

impl fmt::Debug for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Archive")
    }
}
