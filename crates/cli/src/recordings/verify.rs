//! `nigari recordings verify`.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::recording::Recording;
use nigari_base::output::{print, say, table};
use nigari_recordings::{
    archived::{Archived, path_of},
    reading::{self, Whole},
    search::Shelf,
    verify::{Finding, TrustedKeys},
};

use super::unlisted;
use crate::terminal::name;

/// By namespace and name.
type Findings = BTreeMap<(String, String), Finding>;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings, or Terminals or Terraform objects for all of theirs [default: all]
    #[arg(value_parser = name)]
    names: Vec<String>,
    /// Trust only this public key, as `kubectl get recordingkeys` shows it. Repeat it for more
    /// [default: every key in the cluster]
    #[arg(long, value_name = "HEX", value_parser = public_key)]
    key: Vec<String>,
}

fn public_key(text: &str) -> Result<String, &'static str> {
    let key = text.trim().to_ascii_lowercase();
    (key.len() == 64 && key.bytes().all(|it| it.is_ascii_hexdigit()))
        .then_some(key)
        .ok_or("write 64 hex digits")
}

fn place(recording: &Recording) -> (String, String) {
    (recording.namespace().unwrap_or_default(), recording.name_any())
}

pub async fn run(shelf: &Shelf<'_>, Args { names, key }: Args) -> Result<ExitCode> {
    // Keys first, so that a recording which begins meanwhile is not taken for a deleted one.
    let published = reading::keys(shelf.client).await?;
    let (present, now) = (shelf.in_cluster().await.map_err(unlisted(shelf))?, Timestamp::now());
    let keys = match key.is_empty() {
        true => TrustedKeys::of(published.iter().map(|it| it.spec.public_key.clone())),
        false => TrustedKeys::of(key),
    };
    // A recording's name is its shell's, with a dash and a suffix.
    let is_wanted = |name: &str| {
        names.is_empty()
            || names
                .iter()
                .any(|it| it == name || name.rsplit_once('-').is_some_and(|(shell, _)| shell == it))
    };
    let mut findings = Findings::new();
    for recording in
        present.iter().filter(|it| is_wanted(&it.name_any()) || names.contains(&it.spec.terminal))
    {
        findings.insert(
            place(recording),
            keys.check(&Whole::read(shelf.client, recording.clone()).await?, now),
        );
    }
    findings.extend(
        keys.missing(&present, &published, shelf.namespace, now)
            .into_iter()
            .filter(|(place, _)| is_wanted(&place.1)),
    );
    if let Some(archive) = &shelf.archive {
        check_archive(shelf, archive, &keys, &present, &is_wanted, &mut findings).await?;
    }
    ensure!(
        names.is_empty() || !findings.is_empty(),
        "there is no recording of {}; see `nigari recordings list`",
        names.join(" or ")
    );
    let row = |((namespace, name), finding): (&(String, String), &Finding)| {
        let (word, why) = finding.in_words();
        [namespace, name, word, why].map(str::to_owned).to_vec()
    };
    let head = ["NAMESPACE", "NAME", "FINDING", "WHY"].map(str::to_owned).to_vec();
    print(&table(&Vec::from_iter([head].into_iter().chain(findings.iter().map(row)))))?;
    let faults = findings.values().filter(|it| it.is_fault()).count();
    say(&format!("Checked {}, and found {faults} that cannot be relied on.", findings.len()));
    Ok(if faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Checks each copy by itself, and against the cluster.
async fn check_archive(
    shelf: &Shelf<'_>,
    archive: &Archived,
    keys: &TrustedKeys,
    present: &[Recording],
    is_wanted: &dyn Fn(&str) -> bool,
    findings: &mut Findings,
) -> Result<()> {
    let now = Timestamp::now();
    let mut originals = BTreeMap::from_iter(
        present.iter().filter(|it| is_wanted(&it.name_any())).map(|it| (path_of(it), it)),
    );
    for (path, _, name) in
        archive.list(shelf.namespace).await?.into_iter().filter(|it| is_wanted(&it.2))
    {
        let original = originals.remove(&path);
        let copy = match archive.get(&path).await? {
            Ok(copy) => copy,
            Err(why) => {
                findings.insert(
                    (path.split('/').nth(2).unwrap_or_default().to_owned(), name),
                    Finding::Changed(why),
                );
                continue;
            }
        };
        let spec = &copy.recording.spec;
        let finding = match (keys.check(&copy, now), original) {
            (Finding::Changed(why), _) => Finding::Changed(format!("In the archive: {why}")),
            (_, Some(original))
                if spec.seal.is_some()
                    && original.spec.seal.is_some()
                    && original.spec != *spec =>
            {
                Finding::Changed("The cluster and the archive differ".to_owned())
            }
            (_, Some(original))
                if nigari_recordings::is_archived(original) && spec.seal.is_none() =>
            {
                Finding::Cut("The archive's copy has lost its end".to_owned())
            }
            (_, Some(_)) => continue,
            (_, None) if spec.expires_at.0 > now => {
                Finding::Missing("It has not expired, and only the archive has it".to_owned())
            }
            (finding, None) => finding,
        };
        findings.insert(place(&copy.recording), finding);
    }
    for original in originals.into_values().filter(|it| nigari_recordings::is_archived(it)) {
        findings.insert(
            place(original),
            Finding::Missing("It was archived, and the archive no longer has it".to_owned()),
        );
    }
    Ok(())
}
