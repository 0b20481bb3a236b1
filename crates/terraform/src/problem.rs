//! Failures, in the form that conditions, Events and retries all work from.

use nigari_operator::api_message;
use nigari_runner::{
    error_chain,
    protocol::{Cause, Failure, Stage},
};

/// The reasons of conditions and Events. Those that tofu-controller has keep its spelling.
pub(crate) mod reason {
    pub const PROGRESSING: &str = "Progressing";
    pub const SUSPENDED: &str = "Suspended";
    pub const CANCELLED: &str = "Cancelled";
    pub const PLANNED_WITH_CHANGES: &str = "TerraformPlannedWithChanges";
    pub const PLANNED_NO_CHANGES: &str = "TerraformPlannedNoChanges";
    pub const PLAN_SUCCEEDED: &str = "TerraformPlanSucceed";
    pub const PLAN_SUPERSEDED: &str = "PlanSuperseded";
    pub const APPLIED: &str = "TerraformAppliedSucceed";
    pub const DESTROYED: &str = "TerraformDestroySucceed";
    pub const APPLY_UNSUCCESSFUL: &str = "TerraformAppliedFail";
    pub const OUTPUTS_AVAILABLE: &str = "TerraformOutputsAvailable";
    pub const OUTPUTS_WRITTEN: &str = "TerraformOutputsWritten";
    pub const HEALTHY: &str = "HealthChecksSucceed";
    pub const FORCE_UNLOCK: &str = "ForceUnlock";
    pub const SESSION_ENDED: &str = "SessionEnded";
    pub const OUTSIDE_WINDOW: &str = "OutsideWindow";
    pub const PLAN_WARNING: &str = "PlanWarning";
    pub const NO_DRIFT: &str = "NoDrift";
    pub const DRIFT_DETECTED: &str = "DriftDetected";

    pub const INVALID_SPEC: &str = "InvalidSpec";
    pub const INVALID_GUARD: &str = "InvalidGuard";
    pub const GUARD_FAILED: &str = "GuardFailed";
    pub const PLAN_DENIED: &str = "PlanDenied";
    pub const APPROVAL_FAILED: &str = "ApprovalFailed";
    pub const UNSUPPORTED_FIELD: &str = "UnsupportedField";
    pub const SCHEMA_OUTDATED: &str = "SchemaOutdated";
    pub const ACCESS_DENIED: &str = "AccessDenied";
    pub const ARTIFACT_FAILED: &str = "ArtifactFailed";
    pub const VARS_FAILED: &str = "VarsGenerationFailed";
    pub const RUNNER_FAILED: &str = "RunnerFailed";
    pub const RUNNER_NOT_READY: &str = "RunnerNotReady";
    pub const RUNNER_LOST: &str = "RunnerLost";
    pub const NO_ENGINE: &str = "TFExecNewFailed";
    pub const INIT_FAILED: &str = "TFExecInitFailed";
    pub const WORKSPACE_FAILED: &str = "SelectWorkspaceFailed";
    pub const STATE_UNREADABLE: &str = "StateUnreadable";
    pub const STATE_CHANGED: &str = "StateChanged";
    pub const STATE_IN_USE: &str = "StateInUse";
    pub const BACKEND_AMBIGUOUS: &str = "BackendAmbiguous";
    pub const STATE_UNWRITTEN: &str = "StateNotWritten";
    pub const PLAN_FAILED: &str = "TFExecPlanFailed";
    pub const DRIFT_CHECK_FAILED: &str = "DriftDetectionFailed";
    pub const APPLY_FAILED: &str = "TFExecApplyFailed";
    pub const OUTPUT_FAILED: &str = "TFExecOutputFailed";
    pub const OUTPUTS_UNWRITABLE: &str = "OutputsWritingFailed";
    pub const STORAGE_FAILED: &str = "StorageFailed";
    pub const DELETION_BLOCKED: &str = "DeletionBlocked";
    pub const NAMESPACE_TERMINATING: &str = "NamespaceTerminating";
    pub const ORPHANED: &str = "ResourcesOrphaned";
    pub const APPLY_CUT_OFF: &str = "ApplyCutOff";
    pub const RECURRING_DRIFT: &str = "RecurringDrift";
    pub const DEPENDANTS_REMAIN: &str = "DeletionBlockedByDependantsReason";
    pub const DESTROY_WAITS: &str = "DestroyBlockedByDependants";
    pub const DEPENDENCY_NOT_READY: &str = "DependencyNotReady";
    pub const DEPENDENCY_CYCLE: &str = "DependencyCycle";
    pub const PREDECESSOR_RUNNING: &str = "PreviousRunnerActive";
    pub const TEMPLATE_FAILED: &str = "TemplateGenerationFailed";
    pub const WEBHOOK_FAILED: &str = "PostPlanningWebhookFailed";
    pub const UNHEALTHY: &str = "HealthChecksFailed";
    pub const DESTROY_FAILED: &str = "TFExecDestroyFailed";
    pub const OVER_QUOTA: &str = "RunnerQuotaExhausted";
    pub const LOCK_HELD: &str = "LockHeld";
    pub const RETRY_LIMIT: &str = "RetryLimitReached";
    pub const RECONCILIATION_FAILED: &str = "ReconciliationFailed";
}

/// Something that keeps an object from being ready. Its message holds no secret value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    /// Trying again cannot help: something that we watch has to change.
    pub(crate) permanent: bool,
}

impl Problem {
    pub(crate) fn permanent(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), permanent: true }
    }

    pub(crate) fn passing(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), permanent: false }
    }

    /// For `map_err` on an API call that was to do `action`.
    pub(crate) fn api(
        reason: &'static str,
        action: impl std::fmt::Display,
    ) -> impl FnOnce(kube::Error) -> Self {
        move |error| Self::passing(reason, format!("Failed to {action}: {}", api_message(&error)))
    }

    /// For `map_err` on anything else that was to do `action`.
    pub(crate) fn of<E: std::error::Error + 'static>(
        reason: &'static str,
        action: impl std::fmt::Display,
    ) -> impl FnOnce(E) -> Self {
        move |error| Self::passing(reason, format!("Failed to {action}: {}", error_chain(&error)))
    }

    /// How to report it over HTTP: a refusal, or trouble further on.
    pub fn http_status(&self) -> u16 {
        match self.reason {
            reason::ACCESS_DENIED => 403,
            _ if self.permanent => 409,
            _ => 502,
        }
    }

    pub(crate) fn of_source(error: &nigari_source::Error) -> Self {
        let message = format!("Cannot use the source: {}", error_chain(error));
        Self { reason: reason::ARTIFACT_FAILED, message, permanent: !error.retry_can_help() }
    }

    pub(crate) fn of_run(failure: &Failure, drift_check: bool) -> Self {
        let (reason, step) = match (failure.cause(), failure.stage()) {
            (Cause::StateChanged, _) => {
                return Self::permanent(reason::STATE_CHANGED, &failure.message);
            }
            (Cause::BackendAmbiguous, _) => {
                return Self::permanent(reason::BACKEND_AMBIGUOUS, &failure.message);
            }
            (Cause::StateUnwritten, _) => {
                let message = format!("The cause: {}", failure.message);
                return Self::permanent(reason::STATE_UNWRITTEN, message);
            }
            (Cause::NoEngine, _) => (reason::NO_ENGINE, "start the engine"),
            (_, Stage::Unpack) => (reason::ARTIFACT_FAILED, "unpack the source"),
            (_, Stage::Init) => (reason::INIT_FAILED, "initialise"),
            (_, Stage::Workspace) => (reason::WORKSPACE_FAILED, "select the workspace"),
            (_, Stage::State) => (reason::STATE_UNREADABLE, "read the state"),
            (_, Stage::Plan) if drift_check => (reason::DRIFT_CHECK_FAILED, "check for drift"),
            (_, Stage::Plan) => (reason::PLAN_FAILED, "plan"),
            (_, Stage::Apply) => (reason::APPLY_FAILED, "apply"),
            (_, Stage::Output) => (reason::OUTPUT_FAILED, "read the outputs"),
            (_, Stage::Template) => (reason::TEMPLATE_FAILED, "render main.tf.tpl"),
            (_, Stage::Unspecified | Stage::Session) => (reason::RUNNER_FAILED, "run"),
        };
        let message = format!("Failed to {step}: {}", failure.message);
        Self { reason, message, permanent: failure.cause() == Cause::Invalid }
    }
}
