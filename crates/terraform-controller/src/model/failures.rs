//! What a failure of a source or of a runner means for its object.

use nigari_api::Reason;
use nigari_base::errors::error_chain;
use nigari_kube_ext::problem::Problem;
use nigari_protocol::{Cause, Failure, Stage};

pub(crate) fn source_problem(error: &nigari_source::Error) -> Problem {
    let message = format!("Cannot use the source: {}", error_chain(error));
    Problem { reason: Reason::ArtifactFailed, message, permanent: !error.retry_can_help() }
}

pub(crate) fn run_problem(failure: &Failure, drift_check: bool) -> Problem {
    let (reason, step) = match (failure.cause(), failure.stage()) {
        (Cause::StateChanged, _) => {
            return Problem::permanent(Reason::StateChanged, &failure.message);
        }
        (Cause::BackendAmbiguous, _) => {
            return Problem::permanent(Reason::BackendAmbiguous, &failure.message);
        }
        (Cause::StateUnwritten, _) => {
            let message = format!("The cause: {}", failure.message);
            return Problem::permanent(Reason::StateUnwritten, message);
        }
        (Cause::NoEngine, _) => (Reason::NoEngine, "start the engine"),
        (_, Stage::Unpack) => (Reason::ArtifactFailed, "unpack the source"),
        (_, Stage::Init) => (Reason::InitFailed, "initialise"),
        (_, Stage::Workspace) => (Reason::WorkspaceFailed, "select the workspace"),
        (_, Stage::State) => (Reason::StateUnreadable, "read the state"),
        (_, Stage::Plan) if drift_check => (Reason::DriftCheckFailed, "check for drift"),
        (_, Stage::Plan) => (Reason::PlanFailed, "plan"),
        (_, Stage::Apply) => (Reason::ApplyFailed, "apply"),
        (_, Stage::Output) => (Reason::OutputFailed, "read the outputs"),
        (_, Stage::Template) => (Reason::TemplateFailed, "render main.tf.tpl"),
        (_, Stage::Unspecified | Stage::Session) => (Reason::RunnerFailed, "run"),
    };
    let message = format!("Failed to {step}: {}", failure.message);
    Problem { reason, message, permanent: failure.cause() == Cause::Invalid }
}
