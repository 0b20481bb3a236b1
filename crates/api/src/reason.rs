//! The reasons of conditions and Events.

/// Why a condition is as it is, or what an Event is about.
///
/// The texts are stored and alerted on, so they never change. Those that tofu-controller or
/// terminal-controller-manager has keep its spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr, strum::Display, strum::EnumString)]
#[expect(missing_docs, reason = "docs/terraform.md explains them")]
pub enum Reason {
    Progressing,
    Suspended,
    Cancelling,
    Cancelled,
    #[strum(serialize = "TerraformPlannedWithChanges")]
    PlannedWithChanges,
    #[strum(serialize = "TerraformPlannedNoChanges")]
    PlannedNoChanges,
    #[strum(serialize = "TerraformPlanSucceed")]
    PlanSucceeded,
    PlanAwaitsApproval,
    PlanApproved,
    PlanSuperseded,
    #[strum(serialize = "TerraformAppliedSucceed")]
    Applied,
    #[strum(serialize = "TerraformDestroySucceed")]
    Destroyed,
    #[strum(serialize = "TerraformAppliedFail")]
    ApplyUnsuccessful,
    #[strum(serialize = "TerraformOutputsAvailable")]
    OutputsAvailable,
    #[strum(serialize = "TerraformOutputsWritten")]
    OutputsWritten,
    #[strum(serialize = "HealthChecksSucceed")]
    Healthy,
    ForceUnlock,
    SessionRequested,
    SessionEnded,

    OutsideWindow,
    PlanWarning,
    NoDrift,
    Excluded,
    DriftDetected,
    InvalidSpec,
    InvalidGuard,
    GuardFailed,
    PlanDenied,
    PlanRejected,
    StepFailed,

    ApprovalFailed,
    UnsupportedField,
    SchemaOutdated,
    AccessDenied,
    ArtifactFailed,
    #[strum(serialize = "VarsGenerationFailed")]
    VarsFailed,
    RunnerFailed,
    RunnerNotReady,
    RunnerLost,
    #[strum(serialize = "TFExecNewFailed")]
    NoEngine,
    #[strum(serialize = "TFExecInitFailed")]
    InitFailed,
    #[strum(serialize = "SelectWorkspaceFailed")]
    WorkspaceFailed,
    StateUnreadable,
    StateChanged,
    StateInUse,
    BackendAmbiguous,
    #[strum(serialize = "StateNotWritten")]
    StateUnwritten,
    #[strum(serialize = "TFExecPlanFailed")]
    PlanFailed,
    #[strum(serialize = "DriftDetectionFailed")]
    DriftCheckFailed,
    #[strum(serialize = "TFExecApplyFailed")]
    ApplyFailed,
    #[strum(serialize = "TFExecOutputFailed")]
    OutputFailed,
    #[strum(serialize = "OutputsWritingFailed")]
    OutputsUnwritable,
    StorageFailed,
    StorageFull,
    NoFreeSlot,
    DeletionBlocked,
    NamespaceTerminating,
    #[strum(serialize = "ResourcesOrphaned")]
    Orphaned,
    ApplyCutOff,
    RecurringDrift,
    #[strum(serialize = "DeletionBlockedByDependantsReason")]
    DependantsRemain,
    #[strum(serialize = "DestroyBlockedByDependants")]
    DestroyWaits,
    DependencyNotReady,
    DependencyCycle,
    #[strum(serialize = "PreviousRunnerActive")]
    PredecessorRunning,
    #[strum(serialize = "TemplateGenerationFailed")]
    TemplateFailed,
    #[strum(serialize = "PostPlanningWebhookFailed")]
    WebhookFailed,
    #[strum(serialize = "HealthChecksFailed")]
    Unhealthy,
    #[strum(serialize = "TFExecDestroyFailed")]
    DestroyFailed,
    #[strum(serialize = "RunnerQuotaExhausted")]
    OverQuota,
    LockHeld,
    #[strum(serialize = "RetryLimitReached")]
    RetryLimit,
    ReconciliationFailed,
    Reconciling,
    Reconciled,
    ReconcileError,
    Deleting,
    Deleted,
    DeleteError,
    Hibernated,
    RecordingError,
    RecordingFull,
    AccessRequested,
    AccessGranted,
    AccessEnded,
    PullRequestsNotPlanned,
    GeneratorFailed,
    InvalidMember,
    MemberFailed,
    MemberGone,
    MemberWaits,
    Soaking,
    AwaitingPromotion,
    Promoted,
    Delivered,
    DeliveryFailed,
}

/// Compares a stored reason, which another release or controller may have written.
impl PartialEq<Reason> for String {
    fn eq(&self, reason: &Reason) -> bool {
        self == reason.as_ref()
    }
}
