//! Recording state locks that stop a run, and whose they are.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use nigari_api::Reason;
use nigari_kube_ext::events::EventKind;
use nigari_tofu::lock::Lock;

use super::builder::StatusBuilder;
use crate::decide::dead_holder;

const CONDITION: &str = "StateLocked";
const MAX_DEAD_HOLDERS: usize = 16;

impl StatusBuilder<'_> {
    /// For a run that has ended in any way.
    pub(super) fn note_dead_holder(&mut self) {
        if let Some(holder) = self.seen.progress.as_ref().and_then(dead_holder) {
            let holders = &mut self.update.status.lock.get_or_insert_default().dead_holders;
            // Keep the first: in a crash loop, it is the likeliest to hold the lock.
            if holders.len() >= MAX_DEAD_HOLDERS {
                holders.remove(1);
            }
            holders.push(holder);
        }
    }

    pub(super) fn note_lock(&mut self, failure: &str) {
        let Some(Lock { id, holder, created }) = Lock::named_in(failure) else { return };
        let known = self.update.status.lock.get_or_insert_default();
        known.stranded = known.is_stranded(&id, &holder, created.map(MicroTime)).then_some(true);
        // A state has one lock, so the dead engines that did not take this one hold none.
        known.dead_holders.clear();
        if known.pending.as_ref() != Some(&id) {
            known.last_applied = known.pending.replace(id.clone());
        }
        let since = created.map(|created| {
            let age = SignedDuration::from_secs(self.now.duration_since(created).as_secs().max(0));
            format!(" since {created:.0}, which is {age:#}")
        });
        let advice = match known.stranded {
            Some(_) => "That was a runner of this object, which has died. The next run releases it"
                .to_owned(),
            None => {
                let command = self.seen.command("force-unlock", &["--lock-id", &id]);
                format!("If that process has ended, run `{command}`")
            }
        };
        let message =
            format!("Lock {id} is held by {holder}{}. {advice}", since.unwrap_or_default());
        self.condition(CONDITION, Some(true), Reason::LockHeld, &message);
    }

    pub(super) fn note_unlock(&mut self, id: &str) {
        let message = format!("Breaking lock {id}");
        self.condition(CONDITION, Some(false), Reason::ForceUnlock, &message);
        self.update.notify(EventKind::Normal, Reason::ForceUnlock, message);
    }

    pub(super) fn forget_lock(&mut self) {
        self.update.status.lock = None;
        self.conditions().remove(CONDITION);
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use nigari_protocol::Trace;

    use super::*;
    use crate::model::Progress;

    #[test]
    fn a_lock_is_ours_only_if_a_dead_engine_is_tied_to_it() {
        let is_ours = |is_dead: bool,
                       runner: serde_json::Value,
                       locked: i64,
                       who: &str,
                       created: i64| {
            let progress = Progress {
                is_dead,
                runner: serde_json::from_value(runner).unwrap(),
                trace: Some(Trace { host: "app".into(), started: 10, locked, ..Trace::default() }),
                ..Progress::default()
            };
            let dead_holders = dead_holder(&progress).into_iter().collect();
            let created = Timestamp::from_microsecond(created).ok().map(MicroTime);
            nigari_api::terraform::LockStatus { dead_holders, ..Default::default() }
                .is_stranded("id", who, created)
        };
        let unique = || serde_json::json!({ "name": "", "podUid": "u", "host": "app-1a" });
        assert!(is_ours(true, unique(), 0, "r@app-1a", 99));
        assert!(
            !is_ours(false, unique(), 20, "r@app-1a", 15)
                && !is_ours(true, unique(), 20, "r@app", 15)
        );

        let shared = || serde_json::json!({ "name": "", "podUid": "u" });
        assert!(is_ours(true, shared(), 20, "r@app", 15));
        for (locked, who, created) in
            [(0, "r@app", 15), (20, "r@laptop", 15), (20, "r@app", 9), (20, "r@app", 21)]
        {
            assert!(!is_ours(true, shared(), locked, who, created), "{locked} {who} {created}");
        }
    }

    #[test]
    fn a_lock_is_parsed_from_the_engines_error() {
        let said = "Lock Info:\n  ID:  ab-1\n  Path:\n  Who: a@b\n  Created: 2026-01-02 03:04:05.6 +0000 UTC\n";
        let created = "2026-01-02T03:04:05.6Z".parse().ok();
        assert_eq!(
            Lock::named_in(said),
            Some(Lock { id: "ab-1".into(), holder: "a@b".into(), created })
        );
        assert_eq!(Lock::named_in(&said.replace("ab-1", "-state=x")), None);
        assert_eq!(Lock::named_in(&said.replace("ab-1", "")), None);
    }

    #[test]
    fn fuzzed_lock_ids_are_one_word_and_never_an_option() {
        let said = "Lock Info:\n ID: ab-1\n Who: a@b\n Created: 2026-01-02 03:04:05.6 +0000 UTC";
        nigari_testing::text(&[said], |text| {
            let id = Lock::named_in(text).map(|lock| lock.id).unwrap_or_default();
            assert!(!id.starts_with('-') && !id.contains(char::is_whitespace));
        });
    }
}
