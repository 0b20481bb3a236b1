//! Checking recordings against their signatures. Nothing here does I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::recording::{Link, Recording, RecordingKey};

use crate::{
    reading::Whole,
    signing::{is_signed, key_name, of_latest, of_part, of_recording},
};

/// A live recording gets a checkpoint each minute. One that is older than this has been abandoned.
pub(crate) const SILENCE_LIMIT: Duration = Duration::from_mins(5);

/// The public keys to trust, by name.
pub struct TrustedKeys(BTreeMap<String, String>);

/// What the check of one recording has found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// It is sealed, and nothing has changed.
    Whole,
    /// Its shell is open, and nothing has changed so far.
    Live,
    /// An earlier release made it, so there is nothing to check it with.
    Unsigned,
    /// It is not what was signed.
    Changed(String),
    /// What is there was signed, and some output is not there.
    Cut(String),
    /// A signed statement names it, and it is gone.
    Missing(String),
}

impl Finding {
    /// Whether the record cannot be relied on.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Changed(_) | Self::Cut(_) | Self::Missing(_))
    }

    /// One word, and what there is to add.
    pub fn in_words(&self) -> (&'static str, &str) {
        match self {
            Self::Whole => ("whole", ""),
            Self::Live => ("live", ""),
            Self::Unsigned => ("unsigned", "An earlier release made it"),
            Self::Changed(why) => ("changed", why),
            Self::Cut(why) => ("cut", why),
            Self::Missing(why) => ("missing", why),
        }
    }
}

impl TrustedKeys {
    /// Takes public keys in hex.
    pub fn of(keys: impl IntoIterator<Item = String>) -> Self {
        Self(keys.into_iter().map(|key| (key_name(&key), key)).collect())
    }

    fn signer_of(&self, recording: &Recording) -> Result<&str, Finding> {
        let spec = &recording.spec;
        let Some(name) = &spec.key else {
            // A name cannot be edited, and format 1 ends it with eight digits.
            let has_old_name =
                recording.name_any().rsplit('-').next().is_some_and(|it| it.len() == 8);
            return Err(match spec.format {
                1 if has_old_name => Finding::Unsigned,
                _ => Finding::Changed("Its signature has been removed".to_owned()),
            });
        };
        let key = self.0.get(name).ok_or_else(|| {
            Finding::Changed(format!("Its key, {name}, is not among the trusted ones"))
        })?;
        match is_signed(key, &of_recording(recording), spec.signature.as_deref()) {
            true => Ok(key),
            false => Err(Finding::Changed("The Recording does not match its signature".to_owned())),
        }
    }

    /// What is wrong with the signatures, or with the number of parts.
    pub(crate) fn check_chain(&self, Whole { recording, parts }: &Whole) -> Result<(), Finding> {
        let (key, spec, mut digest) = (self.signer_of(recording)?, &recording.spec, String::new());
        for (index, part) in (0..).zip(parts) {
            let previous = std::mem::replace(&mut digest, of_part(recording, part));
            if !is_signed(key, &digest, part.signature.as_deref()) {
                return Err(Finding::Changed(format!(
                    "Part {} does not match its signature",
                    part.index
                )));
            } else if part.index != index {
                return Err(Finding::Cut(format!("Part {index} has been deleted")));
            } else if part.previous.as_ref() != Some(&previous) {
                return Err(Finding::Cut(format!("The part before part {index} has lost its end")));
            }
        }
        if spec.checkpoint.as_ref().is_some_and(|it| it.parts > parts.len() as i64) {
            Err(Finding::Cut(format!("Part {} has been deleted", parts.len())))
        } else if spec.seal.as_ref().is_some_and(|seal| seal.digest != digest) {
            Err(Finding::Cut("Its last part is not the one that it was sealed with".to_owned()))
        } else {
            Ok(())
        }
    }

    /// Checks one recording by itself.
    pub fn check(&self, whole: &Whole, now: Timestamp) -> Finding {
        let spec = &whole.recording.spec;
        match (self.check_chain(whole), &spec.seal) {
            (Err(finding), _) => finding,
            _ if spec.truncated == Some(true) => Finding::Cut(
                "The manager could not record all of it; its markers say why".to_owned(),
            ),
            (_, Some(_)) => Finding::Whole,
            _ if is_abandoned(&whole.recording, now) => {
                Finding::Cut("It has no end, and no manager is writing it".to_owned())
            }
            _ => Finding::Live,
        }
    }

    /// The recordings that must exist and are not among `present`, by namespace and name. A key
    /// whose list was changed is given with no namespace.
    pub fn missing(
        &self,
        present: &[Recording],
        keys: &[RecordingKey],
        namespace: Option<&str>,
        now: Timestamp,
    ) -> BTreeMap<(String, String), Finding> {
        let (mut findings, mut links) = (BTreeMap::new(), Vec::<(String, &Link, String)>::new());
        for (name, key) in &self.0 {
            let Some(published) = keys.iter().find(|it| it.spec.public_key == *key) else {
                let why =
                    "The RecordingKey is gone, so the newest recording is not known".to_owned();
                findings.insert((String::new(), name.clone()), Finding::Missing(why));
                continue;
            };
            let spec = &published.spec;
            if !is_signed(key, &of_latest(&spec.latest), Some(&spec.signature)) {
                let why = "The RecordingKey does not match its signature".to_owned();
                findings.insert((String::new(), name.clone()), Finding::Changed(why));
            }
            let heads = spec.latest.iter().filter(|(its, _)| namespace.is_none_or(|it| it == *its));
            links.extend(
                heads.map(|(its, link)| (its.clone(), link, format!("The RecordingKey {name}"))),
            );
        }
        let signed = Vec::from_iter(present.iter().filter(|it| self.signer_of(it).is_ok()));
        links.extend(
            signed.iter().filter_map(|it| {
                Some((it.namespace()?, it.spec.previous.as_ref()?, it.name_any()))
            }),
        );
        // A key that was deleted and made again has begun a second chain, or none.
        let mut chains = BTreeSet::new();
        for it in signed.iter().filter(|it| it.spec.expires_at.0 > now) {
            let (namespace, key) = (it.namespace().unwrap_or_default(), it.spec.key.as_ref());
            let is_first = chains.insert((namespace.clone(), key));
            let has_head = keys.iter().any(|its| {
                Some(&key_name(&its.spec.public_key)) == key
                    && its.spec.latest.contains_key(&namespace)
            });
            let is_settled = it.spec.started_at.0 < now - SILENCE_LIMIT;
            let follows_another = || {
                signed.iter().any(|other| {
                    other.namespace() == it.namespace()
                        && other.spec.key == it.spec.key
                        && other.spec.started_at < it.spec.started_at
                })
            };
            if (!is_first && it.spec.previous.is_none() && follows_another())
                || (is_settled && !has_head)
            {
                let why =
                    "The RecordingKey has lost its place here, so newer ones may have been deleted"
                        .to_owned();
                findings.insert((namespace, "*".to_owned()), Finding::Missing(why));
            }
        }
        let there = BTreeSet::from_iter(
            present.iter().map(|it| (it.namespace().unwrap_or_default(), it.name_any())),
        );
        for (namespace, link, witness) in links {
            let place = (namespace, link.name.clone());
            if link.expires_at.0 > now && !there.contains(&place) {
                findings.insert(
                    place,
                    Finding::Missing(format!("{witness} names it, and it has not expired")),
                );
            }
        }
        findings
    }
}

/// Whether it is open, and nobody has written to it for long.
pub fn is_abandoned(recording: &Recording, now: Timestamp) -> bool {
    let is_old = |at: Timestamp| now.duration_since(at).unsigned_abs() > SILENCE_LIMIT && at < now;
    recording.spec.is_live() && recording.spec.checkpoint.as_ref().is_some_and(|it| is_old(it.at.0))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{ByteString, apimachinery::pkg::apis::meta::v1::Time};
    use nigari_api::recording::{Checkpoint, RecordingKeySpec, RecordingPartSpec, Seal};
    use serde_json::json;

    use super::*;
    use crate::Signer;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn link(name: &str) -> Link {
        Link { name: name.to_owned(), expires_at: Time(NOW + Duration::from_hours(1)) }
    }

    fn sealed(signer: &Signer, name: &str, previous: Option<Link>) -> Whole {
        let spec = json!({
            "format": 2, "terminal": "t", "terminalUid": name, "user": "ann", "targetNamespace": "shop",
            "startedAt": NOW, "expiresAt": link(name).expires_at, "previous": previous,
        });
        let mut recording = Recording::new(name, serde_json::from_value(spec).unwrap());
        recording.metadata.namespace = Some("here".to_owned());
        let (mut digest, mut parts) = (String::new(), Vec::new());
        for index in 0..3 {
            let mut part = RecordingPartSpec {
                recording: name.to_owned(),
                index,
                offset: index,
                until: String::new(),
                lines_at_until: 0,
                events: ByteString(vec![index as u8; 9]),
                user: None,
                previous: Some(digest),
                signature: None,
            };
            digest = of_part(&recording, &part);
            part.signature = Some(signer.sign(&digest));
            parts.push(part);
        }
        recording.spec.checkpoint = Some(Checkpoint { at: Time(NOW), parts: 3 });
        recording.spec.seal = Some(Seal { digest, why: "over".to_owned() });
        signer.sign_recording(&mut recording);
        Whole { recording, parts }
    }

    #[test]
    fn every_edit_of_a_recording_is_found() {
        let signer = Signer::fresh();
        let (keys, other) = (TrustedKeys::of([signer.public_key()]), sealed(&signer, "b", None));
        type Edit<'a> = &'a dyn Fn(&mut Whole);
        let edits: [(Edit<'_>, &str); 10] = [
            (&|_| (), "whole"),
            (&|it| it.parts[1].events.0[4] ^= 1, "changed"),
            (&|it| it.recording.spec.user = "bob".into(), "changed"),
            (&|it| it.recording.metadata.name = Some("b".into()), "changed"),
            (&|it| it.recording.spec.seal = None, "changed"),
            (&|it| (it.recording.spec.format, it.recording.spec.key) = (1, None), "changed"),
            (&|it| it.parts[2] = other.parts[2].clone(), "changed"),
            (&|it| *it = sealed(&Signer::fresh(), "a", None), "changed"),
            (&|it| drop(it.parts.remove(1)), "cut"),
            (&|it| drop(it.parts.pop()), "cut"),
        ];
        for (index, (edit, word)) in edits.into_iter().enumerate() {
            let mut whole = sealed(&signer, "a", None);
            edit(&mut whole);
            assert_eq!(keys.check(&whole, NOW).in_words().0, word, "edit {index}");
        }
    }

    #[test]
    fn a_recording_that_is_put_back_to_before_its_end_soon_counts_as_cut() {
        let signer = Signer::fresh();
        let (keys, mut whole) =
            (TrustedKeys::of([signer.public_key()]), sealed(&signer, "a", None));
        whole.recording.spec.seal = None;
        signer.sign_recording(&mut whole.recording);
        assert_eq!(keys.check(&whole, NOW), Finding::Live);
        assert_eq!(keys.check(&whole, NOW + 2 * SILENCE_LIMIT).in_words().0, "cut");
    }

    #[test]
    fn a_deleted_recording_is_missed_until_it_would_have_expired() {
        let signer = Signer::fresh();
        let keys = TrustedKeys::of([signer.public_key()]);
        let (a, b) =
            (sealed(&signer, "a", None).recording, sealed(&signer, "b", Some(link("a"))).recording);
        let latest = BTreeMap::from([("here".to_owned(), link("b"))]);
        let spec = RecordingKeySpec {
            public_key: signer.public_key(),
            signature: signer.sign(&of_latest(&latest)),
            latest,
        };
        let published = [RecordingKey::new("k", spec)];
        let mut restart = sealed(&signer, "b", None).recording;
        restart.spec.started_at.0 += Duration::from_secs(1);
        signer.sign_recording(&mut restart);
        let missed = |present: &[&Recording], now| {
            let present = Vec::from_iter(present.iter().copied().cloned());
            String::from_iter(
                keys.missing(&present, &published, Some("here"), now).into_keys().map(|it| it.1),
            )
        };
        assert_eq!(
            [
                missed(&[&a, &b], NOW),
                missed(&[&b], NOW),
                missed(&[&a], NOW),
                missed(&[&a, &restart], NOW)
            ],
            ["", "a", "b", "*"]
        );
        assert_eq!(missed(&[], NOW + Duration::from_hours(2)), "");
    }
}
