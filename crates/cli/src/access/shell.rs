//! `nigari shell`: asks for access, waits for it, and opens a shell with it.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use nigari_api::{
    access::{AccessRequest, AccessRequestSpec},
    names::namespace,
};
use nigari_base::output::say;
use nigari_client::{
    Connected, Connection, access, duration,
    session::{Progress, is_interactive},
};
use nigari_kube_ext::cluster::user_name;
use tokio::time::timeout;

use crate::{
    context::failed,
    terminal::{Visit, name, open},
};

#[allow(missing_docs, reason = "clap would show a doc comment in place of the command's own")]
#[derive(clap::Args)]
#[command(after_help = "Requests are kept in the namespace `terminals`, unless -n names another.")]
pub struct Args {
    /// A ClusterRole to hold in one namespace. Repeat it for more
    #[arg(long, value_name = "NAME", required_unless_present_any = ["cluster_role", "request"])]
    role: Vec<String>,
    /// That namespace [default: the context's]
    #[arg(short = 't', long, value_name = "NAME", value_parser = namespace)]
    target_namespace: Option<String>,
    /// A ClusterRole to hold in the whole cluster. Repeat it for more
    #[arg(long, value_name = "NAME", conflicts_with_all = ["role", "target_namespace"])]
    cluster_role: Vec<String>,
    /// For how long, from the approval on
    #[arg(long = "for", default_value = "1h", value_name = "DURATION")]
    span: String,
    /// Why, for the approvers and the record
    #[arg(long, required_unless_present = "request")]
    reason: Option<String>,
    /// The AccessPolicy to ask under [default: the first by name that allows it]
    #[arg(long, value_name = "NAME", value_parser = name)]
    policy: Option<String>,
    /// Go on with a request that you have made
    #[arg(long, value_name = "NAME", value_parser = name)]
    #[arg(conflicts_with_all = ["role", "cluster_role", "target_namespace", "span", "reason", "policy"])]
    request: Option<String>,
    /// Only ask, and print the request's name
    #[arg(long, conflicts_with_all = ["request", "timeout"])]
    no_wait: bool,
    /// How long to wait for the approval, and then for the shell
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

/// The shell's exit code becomes ours.
pub async fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.no_wait || is_interactive(),
        "a shell needs a terminal for its input and output; --no-wait only asks"
    );
    let cluster = args.connection.connect().await?;
    let api = super::requests(&cluster);
    let name = match &args.request {
        Some(name) => access::find(&api, name).await?,
        None => ask_once(&cluster, &api, &args).await?,
    }
    .name_any();
    let (home, limit) = (api.namespace().unwrap_or_default(), args.timeout);
    let again = format!("nigari shell -n {home} --request {name}");
    say(&format!(
        "An approver runs: nigari access approve -n {home} {name}\nTo come back later: {again}"
    ));
    if args.no_wait {
        return nigari_base::output::print(&format!("{name}\n")).map(|()| ExitCode::SUCCESS);
    }
    let granted = timeout(limit, access::until_granted(&api, &name, Progress::to(&say))).await;
    let request = granted.ok().with_context(|| {
        format!("nobody decided within {limit:?}; run `{again}` to go on waiting")
    })??;
    say(&request.standing(Timestamp::now()).message);
    open(
        &cluster,
        home,
        &access::terminal(&request, &cluster.cluster_name)?,
        false,
        &Visit::of_shell(limit),
    )
    .await
}

/// The same command again goes on with its request, so that approvers are not asked twice.
async fn ask_once(
    cluster: &Connected,
    api: &Api<AccessRequest>,
    args: &Args,
) -> Result<AccessRequest> {
    let here = args
        .target_namespace
        .clone()
        .or(cluster.context_namespace.clone())
        .unwrap_or("default".to_owned());
    let spec = AccessRequestSpec {
        roles: [&args.role[..], &args.cluster_role].concat(),
        namespace: args.cluster_role.is_empty().then_some(here),
        duration: args.span.clone(),
        reason: args.reason.clone().unwrap_or_default(),
        policy: args.policy.clone(),
        ..AccessRequestSpec::default()
    };
    let me = Some(user_name(&cluster.client).await.map_err(failed("ask who you are"))?);
    let gist = |it: &AccessRequestSpec| (it.wish(), it.duration.clone(), it.reason.clone());
    let is_same = |it: &AccessRequest| {
        it.spec.requester == me
            && gist(&it.spec) == gist(&spec)
            && (spec.policy.is_none() || spec.policy == it.spec.policy)
            && !it.standing(Timestamp::now()).phase.is_over()
    };
    if let Some(earlier) = access::list(api).await?.into_iter().find(is_same) {
        return Ok(earlier);
    }
    let request = access::ask(api, spec).await?;
    say(&format!("Asked for {} for {}", request.spec.wish(), request.spec.duration));
    Ok(request)
}
