//! A manager's key, and the exact bytes that it signs.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use nigari_api::recording::{Link, Recording, RecordingPartSpec, RecordingSpec};
use nigari_base::digest::sha256;
use nigari_kube_ext::garden::failure::{Failure, call};
use ring::{
    rand::SystemRandom,
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};
use serde::Serialize;
use serde_json::json;

const SECRET: &str = "nigari-signing-key";
const ENTRY: &str = "pkcs8";

/// A manager's private key.
pub struct Signer(Ed25519KeyPair);

impl Signer {
    /// The key that all replicas share. Whichever needs it first makes it.
    pub(crate) async fn load(secrets: &Api<Secret>) -> Result<Self, Failure> {
        let (read, params) = (format!("read Secret {SECRET}"), PostParams::default());
        let secret = match call(&read, secrets.get_opt(SECRET)).await? {
            Some(secret) => secret,
            None => {
                let secret = Secret {
                    metadata: ObjectMeta { name: Some(SECRET.to_owned()), ..ObjectMeta::default() },
                    data: Some([(ENTRY.to_owned(), ByteString(generate()?))].into()),
                    ..Secret::default()
                };
                match call(format!("create Secret {SECRET}"), secrets.create(&params, &secret))
                    .await
                {
                    Err(failure) if failure.is(&[409]) => call(&read, secrets.get(SECRET)).await?,
                    created => created?,
                }
            }
        };
        let stored = secret.data.unwrap_or_default().remove(ENTRY).unwrap_or_default();
        Ed25519KeyPair::from_pkcs8(&stored.0).map(Self).map_err(|_| {
            Failure::Other(format!(
                "Secret {SECRET} is damaged; restore it, or delete it for a new key"
            ))
        })
    }

    #[cfg(test)]
    pub(crate) fn fresh() -> Self {
        Self(Ed25519KeyPair::from_pkcs8(&generate().unwrap()).unwrap())
    }

    /// The public key, in hex.
    pub fn public_key(&self) -> String {
        hex::encode(self.0.public_key())
    }

    /// The signature, in hex.
    pub fn sign(&self, statement: &str) -> String {
        hex::encode(self.0.sign(statement.as_bytes()))
    }

    /// Whether this key has made `signature`.
    pub fn has_signed(&self, statement: &str, signature: Option<&str>) -> bool {
        is_signed(&self.public_key(), statement, signature)
    }

    /// What is signed for `content`. `purpose` keeps a signature from serving for another.
    pub fn statement(purpose: &str, content: impl Serialize) -> String {
        let mut value = json!(["nigari", purpose, content]);
        // The order of a map's keys would otherwise depend on the features of this build.
        value.sort_all_objects();
        sha256(value.to_string().as_bytes())
    }

    pub(crate) fn sign_recording(&self, recording: &mut Recording) {
        recording.spec.key = Some(key_name(&self.public_key()));
        recording.spec.signature = Some(self.sign(&of_recording(recording)));
    }
}

fn generate() -> Result<Vec<u8>, Failure> {
    let made = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new());
    made.map(|it| it.as_ref().to_vec())
        .map_err(|_| Failure::Other("there is no randomness for a key".into()))
}

/// The name of a public key's `RecordingKey`.
pub(crate) fn key_name(public_key: &str) -> String {
    sha256(public_key.as_bytes())[..16].to_owned()
}

pub(crate) fn is_signed(public_key: &str, statement: &str, signature: Option<&str>) -> bool {
    let decoded = hex::decode(public_key).ok().zip(signature.and_then(|it| hex::decode(it).ok()));
    decoded.is_some_and(|(key, signature)| {
        UnparsedPublicKey::new(&ED25519, key).verify(statement.as_bytes(), &signature).is_ok()
    })
}

pub(crate) fn of_recording(recording: &Recording) -> String {
    let spec = RecordingSpec { signature: None, ..recording.spec.clone() };
    Signer::statement("recording", (recording.namespace(), recording.name_any(), spec))
}

/// It is the part's digest too.
pub(crate) fn of_part(recording: &Recording, part: &RecordingPartSpec) -> String {
    let events = sha256(&part.events.0);
    let rest = RecordingPartSpec { signature: None, events: ByteString::default(), ..part.clone() };
    Signer::statement("part", (&recording.spec.terminal_uid, rest, events))
}

pub(crate) fn of_latest(latest: &BTreeMap<String, Link>) -> String {
    Signer::statement("latest", latest)
}
