//! Noticing drift that no apply gets rid of.

use nigari_api::{Reason, terraform::RecurringDrift};
use nigari_kube_ext::{conditions::find, events::EventKind};

use super::builder::StatusBuilder;

const CONDITION: &str = "NotConverging";

impl StatusBuilder<'_> {
    /// For a plan that is being claimed: counts how often in a row the same drift has been
    /// repaired.
    pub(super) fn note_applied_shape(&mut self, shape: Option<String>) {
        let status = &mut self.update.status;
        let shape = shape.filter(|_| status.plan.is_drift_detection_plan == Some(true));
        let earlier =
            status.recurring_drift.as_ref().filter(|it| Some(&it.shape) == shape.as_ref());
        let applies = earlier.map_or(1, |earlier| earlier.applies.saturating_add(1));
        status.recurring_drift = shape.map(|shape| RecurringDrift { shape, applies });
        if applies == 1 {
            return self.conditions().remove(CONDITION);
        }
        let changes = find(&status.conditions, "Plan").map_or("", |plan| &plan.message);
        let message = format!(
            "The same drift is being repaired {applies} times in a row: {changes}. Each check now waits \
             twice as long. Stop what else changes it, or use ignore_changes"
        );
        self.condition(CONDITION, Some(true), Reason::RecurringDrift, &message);
        self.update.notify(EventKind::Warning, Reason::RecurringDrift, message);
    }

    pub(super) fn forget_recurring_drift(&mut self) {
        self.update.status.recurring_drift = None;
        self.conditions().remove(CONDITION);
    }
}
