//! The commands for `Terraform` objects (tfctl's, and more) and Terminals. They act as the user.

pub mod access;
mod audit;
mod break_glass;
mod context;
mod create;
mod describe;
mod doctor;
mod edit;
mod get;
mod graph;
mod history;
mod inbox;
pub mod live;
mod logs;
mod migrate;
mod paint;
mod plans;
mod policy;
pub mod recordings;
mod recover;
mod requests;
mod restore;
mod sets;
mod state;
pub mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};

use self::context::{At, Named};

/// The exit code when a person has to act. clap uses 2 for a bad command line.
const NEEDS_A_PERSON: u8 = 3;

/// Facts about the binary that the commands run in.
pub struct Program {
    /// Whether it was invoked as `tfctl`, which ignores the kubeconfig context's namespace.
    pub is_tfctl: bool,
    /// The OpenTofu release in the default runner image.
    pub engine_version: &'static str,
}

#[allow(missing_docs, reason = "clap would show a doc comment in place of the program's own")]
#[allow(private_interfaces, reason = "only clap builds these")]
#[derive(Subcommand)]
pub enum Command {
    /// List Terraform objects, or show some. `get sets [NAME]...` shows sets
    Get(At<get::Args>),
    /// Tell an object's whole story, and the next command. `describe set NAME` shows a set's grid, what
    /// holds each stage, and who has promoted what
    Describe(At<describe::Args>),
    /// List the plans, stages and doubts that wait for you, or go through the plans
    Inbox(At<inbox::Args>),
    /// Move a set's stage on, or back to an earlier revision
    Promote(At<sets::Promote>),
    /// Write a set or try it out without a cluster, and deal with the members that have left one
    Set(At<sets::Args>),
    /// Create a Terraform object, or print one
    Create(Box<At<create::Args>>),
    /// Delete a Terraform object
    Delete(At<edit::Delete>),
    /// Ask for a run now
    Reconcile(At<requests::Reconcile>),
    /// Start no more runs
    Suspend(At<edit::Selection>),
    /// Undo suspend
    Resume(At<edit::Selection>),
    /// Show a pending plan
    Show(At<Show>),
    /// Show the pending plan, and approve it on the cluster or in a file. Several go in dependency order
    Approve(At<plans::Approve>),
    /// Keep the pending plan from being applied, and say why
    Reject(At<plans::Reject>),
    /// Take back the approval or rejection of a plan whose apply has not begun
    Withdraw(At<Named>),
    /// Drop the pending plan, and show a new one
    Replan(At<requests::Replan>),
    /// Plan once to replace resources. The plan is approved like any other
    Replace(At<requests::Replace>),
    /// Plan once to import resources. The plan is approved like any other
    Import(At<requests::Import>),
    /// List what an apply that was cut off may have created, and import it or go on
    Recover(At<recover::Args>),
    /// Interrupt the run in progress, and withdraw a request to replace or import
    Cancel(At<Named>),
    /// Break the state lock that stops an object
    ForceUnlock(At<edit::ForceUnlock>),
    /// Read a state, list and compare its versions, or replace it
    State(At<state::Args>),
    /// Bring objects and their states back from the archive, in every namespace unless -n names one
    Restore(At<restore::Args>),
    /// Open a shell in an initialised runner
    #[command(aliases = ["break-the-glass", "bg", "btg"])]
    BreakGlass(At<break_glass::Args>),
    /// List runs, oldest first
    Runs(At<history::Args>),
    /// Export each change with its commit, plan, steps, approvers and outcome
    Audit(At<audit::Args>),
    /// Say where a plan runs with the right to write. Exits with 3 if one does
    Doctor(At<doctor::Args>),
    /// Print the log of a run, of the runners or of the manager
    Logs(At<logs::Args>),
    /// Draw which objects depend on which
    Graph(At<graph::Args>),
    /// Try guards out, without a cluster
    #[command(subcommand)]
    Policy(policy::Command),
    /// Prepare a switch from tofu-controller
    Migrate(At<Migrate>),
    /// Print this program's version, and the manager's images
    Version(At<logs::Version>),
}

#[derive(Args)]
struct Show {
    #[command(subcommand)]
    what: Shown,
}

#[derive(Subcommand)]
enum Shown {
    /// Print the plan that awaits approval
    Plan(plans::Show),
}

#[derive(Args)]
struct Migrate {
    #[command(subcommand)]
    step: MigrateStep,
}

#[derive(Subcommand)]
enum MigrateStep {
    /// List what would behave differently, in every namespace unless -n names one. Changes nothing
    Check(migrate::Args),
}

/// Runs the command.
pub async fn run(command: Command, program: &Program) -> Result<ExitCode> {
    match command {
        Command::Get(at) => at.run(program, get::run).await,
        Command::Describe(at) => at.run(program, describe::run).await,
        Command::Inbox(at) => at.run(program, inbox::run).await,
        Command::Promote(at) => at.run(program, sets::promote).await,
        Command::Set(at) => sets::run(at, program).await,
        Command::Create(at) if at.args.export => {
            create::export(&at.args, &at.namespace(program).await)
        }
        Command::Create(at) => at.run(program, create::run).await,
        Command::Delete(at) => at.run(program, edit::delete).await,
        Command::Reconcile(at) => at.run(program, requests::reconcile).await,
        Command::Suspend(at) => {
            at.run(program, async |context, args| edit::suspend(context, args, true).await).await
        }
        Command::Resume(at) => {
            at.run(program, async |context, args| edit::suspend(context, args, false).await).await
        }
        Command::Show(at) => {
            at.run(program, async |context, Show { what: Shown::Plan(args) }| {
                plans::show(context, args).await
            })
            .await
        }
        Command::Approve(at) => at.run(program, plans::approve).await,
        Command::Reject(at) => at.run(program, plans::reject).await,
        Command::Audit(at) => at.run(program, audit::run).await,
        Command::Doctor(at) => at.run(program, doctor::run).await,
        Command::Withdraw(at) => at.run(program, edit::withdraw).await,
        Command::Recover(at) => at.run(program, recover::run).await,
        Command::Replan(at) => at.run(program, requests::replan).await,
        Command::Replace(at) => at.run(program, requests::replace).await,
        Command::Import(at) => at.run(program, requests::import).await,
        Command::Cancel(at) => at.run(program, edit::cancel).await,
        Command::ForceUnlock(at) => at.run(program, edit::force_unlock).await,
        Command::State(at) => at.run(program, state::run).await,
        Command::Restore(at) => at.run(program, restore::run).await,
        Command::BreakGlass(at) => at.run(program, break_glass::run).await,
        Command::Runs(at) => at.run(program, history::run).await,
        Command::Logs(at) => at.run(program, logs::run).await,
        Command::Graph(at) => at.run(program, graph::run).await,
        Command::Migrate(at) => {
            at.run(program, async |context, Migrate { step: MigrateStep::Check(args) }| {
                migrate::check(context, args, program).await
            })
            .await
        }
        Command::Policy(command) => policy::run(command).await,
        Command::Version(at) => logs::version(at, program).await,
    }
}
