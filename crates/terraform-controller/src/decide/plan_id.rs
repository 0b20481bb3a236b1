//! Naming plans so that an approval which was left in the spec never matches a later one.

use nigari_api::terraform::TerraformStatus;

use crate::model::PlanId;

const HASH_DIGITS: usize = 10;

impl PlanId {
    /// The first plan at a revision gets tofu-controller's id. Every other one gets a random
    /// suffix.
    pub fn next(
        revision: &str,
        status: &TerraformStatus,
        approve_plan: Option<&str>,
        nonce: &str,
    ) -> Self {
        let (stem, has_ref) = stem(revision);
        let plan = &status.plan;
        let mut earlier_ids = plan.issued.iter().chain(&plan.pending).chain(&plan.last_applied);
        let seen_before = [&status.last_planned_revision, &status.last_applied_revision]
            .into_iter()
            .any(|earlier| earlier.as_deref().is_some_and(|earlier| self::stem(earlier).0 == stem))
            || earlier_ids.any(|id| id.starts_with(&stem));
        if has_ref && !seen_before && approve_plan != Some(&stem) {
            return Self { text: stem, bare: true };
        }
        Self::unguessable(revision, nonce)
    }

    /// For a plan that must not be approved before it exists.
    pub fn unguessable(revision: &str, nonce: &str) -> Self {
        Self { text: format!("{}-{nonce}", stem(revision).0), bare: false }
    }
}

/// The id without a suffix, and whether the revision names a ref.
fn stem(revision: &str) -> (String, bool) {
    let start = |hash: &str| hash.chars().take(HASH_DIGITS).collect::<String>();
    let without_algorithm = |digest: &str| start(digest.rsplit(':').next().unwrap_or(digest));
    let legacy = revision.split_once('/').filter(|(_, hash)| !hash.contains('/'));
    match revision.rsplit_once('@').or(legacy) {
        Some((reference, digest)) => {
            (format!("plan-{reference}-{}", without_algorithm(digest)), true)
        }
        None => (format!("plan-{}", without_algorithm(revision)), false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REVISION: &str = "main@sha1:b8e362c206e3d0cbb7ed22ced771a0056455a2fb";
    const BARE: &str = "plan-main-b8e362c206";

    fn id(revision: &str, status: &TerraformStatus, approval: Option<&str>) -> String {
        PlanId::next(revision, status, approval, "r4nd").text
    }

    #[test]
    fn a_revisions_first_plan_has_tofu_controllers_id() {
        let fresh = TerraformStatus::default();
        assert_eq!(id(REVISION, &fresh, None), BARE);
        assert_eq!(id("main/b8e362c206e3d0", &fresh, None), BARE);
        assert_eq!(id("feat/x@sha1:b8e362c206e3d0", &fresh, None), "plan-feat/x-b8e362c206");
    }

    #[test]
    fn every_other_plan_has_a_suffix() {
        let (fresh, suffixed) = (TerraformStatus::default(), format!("{BARE}-r4nd"));
        assert_eq!(id(REVISION, &fresh, Some(BARE)), suffixed);
        assert_eq!(id("sha256:abcdef0123456789", &fresh, None), "plan-abcdef0123-r4nd");

        let planned =
            TerraformStatus { last_planned_revision: Some(REVISION.into()), ..fresh.clone() };
        assert_eq!(id(REVISION, &planned, None), suffixed);

        let mut returned =
            TerraformStatus { last_planned_revision: Some("main@sha1:0000".into()), ..fresh };
        returned.plan.issued.push(BARE.into());
        assert_eq!(id(REVISION, &returned, None), suffixed);
    }

    #[test]
    fn fuzzed_revisions_never_get_the_same_id_twice() {
        nigari_testing::text(
            &[REVISION, "main/b8e362c206e3d0", "sha256:abcdef0123456789"],
            |revision| {
                let mut status = TerraformStatus::default();
                let first = PlanId::next(revision, &status, None, "first").text;
                status.plan.last_applied = Some(first.clone());
                assert_ne!(id(revision, &status, None), first);
            },
        );
    }
}
