//! Approving a plan as the client's user, and withdrawing an approval.

use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use nigari_api::{
    Approval, Reason, Terraform,
    guard::{Effect, describe},
    names::APPROVE_PLAN,
    review::Tally,
    terraform::{SavedPlan, TerraformStatus},
};
use nigari_base::errors::api_message;
use nigari_base::text::on_one_line;
use nigari_kube_ext::{
    cluster::user_info, errors::is_status, key::Key, objects::reread, problem::Problem,
};
use nigari_store::approvals::{approvals, check_approver_policy, of_plan};
use serde_json::{Value, json};

const FIELD_MANAGER: &str = "nigari";
const MAX_REASON_BYTES: usize = 1024;
/// How a plan was approved.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// By an `Approval` in this user's name.
    Approval(String),
    /// By an edit of the object, which names nobody.
    Edit,
}

fn refuse(why: String) -> Problem {
    Problem::permanent(Reason::ApprovalFailed, why)
}

fn pending<'a>(object: &'a Terraform, id: &str) -> Result<&'a SavedPlan, Problem> {
    match object.status.as_ref().and_then(|status| status.plan.saved.as_ref()) {
        Some(plan) if plan.id == id => Ok(plan),
        Some(other) => {
            Err(refuse(format!("{id} has been superseded by {}; read that first", other.id)))
        }
        None => Err(refuse(format!("{id} is no longer pending"))),
    }
}

fn quorum(object: &Terraform) -> &[Tally] {
    object.status.as_ref().map_or(&[], |status| &status.plan.quorum)
}

fn one_line(reason: &str) -> Result<String, Problem> {
    let reason = on_one_line(reason);
    match reason.is_empty() || reason.len() > MAX_REASON_BYTES {
        true => Err(refuse(format!("Give a reason of up to {MAX_REASON_BYTES} bytes"))),
        false => Ok(reason),
    }
}

/// Rejects the plan `id` as the client's user, and returns their name.
pub async fn reject(
    client: &Client,
    object: &Terraform,
    id: &str,
    reason: &str,
) -> Result<String, Problem> {
    let reason = one_line(reason)?;
    let mut rejection = own_approval(client, object, pending(object, id)?).await?;
    rejection.spec.rejection = Some(reason);
    let (api, failed) = (approvals(client, object), |error| not_allowed(error, "reject the plan"));
    // An older CRD would drop the field, and leave an approval.
    let rehearsed =
        api.create(&PostParams { dry_run: true, field_manager: None }, &rejection).await;
    if rehearsed.map_err(failed)?.spec.rejection.is_none() {
        return Err(refuse(
            "The cluster's CRDs know no rejection; run `nigari crds --apply`".to_owned(),
        ));
    }
    api.create(&PostParams::default(), &rejection).await.map_err(failed)?;
    require_unclaimed(client, object, id).await.map(|_| rejection.spec.approver)
}

pub(crate) fn not_allowed(error: kube::Error, action: &str) -> Problem {
    match is_status(&error, 403) {
        true => Problem::permanent(
            Reason::AccessDenied,
            format!("You may not {action}: {}", api_message(&error)),
        ),
        false => Problem::api(Reason::ApprovalFailed, action)(error),
    }
}

/// Returns the object's status, unless the plan `id` is being applied.
async fn require_unclaimed(
    client: &Client,
    object: &Terraform,
    id: &str,
) -> Result<TerraformStatus, Problem> {
    let status = reread(client, object).await?.and_then(|now| now.status).unwrap_or_default();
    match status
        .active_run
        .as_ref()
        .and_then(|run| run.claim.as_ref())
        .is_some_and(|claim| claim.plan == id)
    {
        true => Err(refuse(format!(
            "{id} is being applied already; `nigari cancel {}` interrupts that",
            object.name_any()
        ))),
        false => Ok(status),
    }
}

/// Approves the plan `id` as the client's user, if `object` still has it pending.
///
/// A user who may not create Approvals edits the object, where that is enough.
pub async fn approve(client: &Client, object: &Terraform, id: &str) -> Result<Route, Problem> {
    approve_with_reason(client, object, id, None).await
}

/// Like [`approve`]. Only an `Approval` can hold a reason, so with one the object is never edited.
pub async fn approve_with_reason(
    client: &Client,
    object: &Terraform,
    id: &str,
    reason: Option<&str>,
) -> Result<Route, Problem> {
    let reason = reason.map(one_line).transpose()?;
    let (name, spec, plan) = (object.name_any(), &object.spec, pending(object, id)?);
    if spec.plan_only == Some(true) || spec.pull_request_commit().is_some() {
        return Err(refuse(format!("{name} only plans, so no approval applies its plan")));
    }
    if let Some(rules) = describe(&plan.findings, Effect::Deny) {
        return Err(refuse(format!("{id} is denied, and cannot be approved: {rules}")));
    }
    if let Some(it) = object.status.as_ref().and_then(|status| status.plan.rejection.as_ref()) {
        return Err(refuse(format!(
            "{id} is rejected by {}, until they withdraw that: {}",
            it.user, it.reason
        )));
    }
    let obstacle = match check_approver_policy(client, object, plan).await? {
        Ok(()) => return create_approval(client, object, plan, reason).await.map(Route::Approval),
        Err(why) if reason.is_some() => {
            let message = format!("A reason needs an Approval, so leave it out: {why}");
            return Err(Problem::permanent(Reason::AccessDenied, message));
        }
        Err(why) => why,
    };
    let is_held = plan.findings.iter().any(|it| it.effect == Effect::Hold && it.policy.is_some());
    if is_held || !quorum(object).is_empty() {
        let by = if is_held { "GuardPolicy" } else { "guard" };
        return Err(Problem::permanent(
            Reason::AccessDenied,
            format!("A {by} holds {id}, so it needs an Approval: {obstacle}"),
        ));
    }
    // Under `auto` or `force`, use the annotation: an id in the field would make later plans wait.
    let change = match spec.approve_plan.as_deref() == Some("auto") || spec.force == Some(true) {
        true => json!({ "metadata": { "annotations": { APPROVE_PLAN: id } } }),
        false => json!({ "spec": { "approvePlan": id } }),
    };
    match edit(client, object, change).await {
        Err(error) if is_status(&error, 403) => Err(Problem::permanent(
            Reason::AccessDenied,
            format!("You may not approve {name}: {obstacle}"),
        )),
        edited => edited
            .map(|_| Route::Edit)
            .map_err(Problem::api(Reason::ApprovalFailed, format!("update {name}"))),
    }
}

pub(crate) async fn edit(
    client: &Client,
    object: &Terraform,
    change: Value,
) -> kube::Result<Terraform> {
    let params =
        PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    let objects = Api::<Terraform>::namespaced(client.clone(), &Key::of(object).namespace);
    objects.patch(&object.name_any(), &params, &Patch::Merge(change)).await
}

/// Describes what a suspended object would apply or destroy unprompted once it is resumed.
pub fn on_resuming(object: &Terraform) -> Option<String> {
    let (spec, plan) = (&object.spec, &object.status.as_ref()?.plan);
    let is_automatic = spec.approve_plan.as_deref() == Some("auto") || spec.force == Some(true);
    let is_deleted = object.metadata.deletion_timestamp.is_some();
    match plan.saved.as_ref().zip(plan.approved_by.as_ref()) {
        _ if spec.suspend != Some(true) || spec.plan_only == Some(true) => None,
        _ if is_deleted => {
            spec.destroy_resources_on_deletion?.then(|| "destroys its resources".to_owned())
        }
        Some((plan, approver)) => Some(format!(
            "applies {} ({}), approved by {approver}, unless its inputs have changed",
            plan.id, plan.changes
        )),
        None => is_automatic.then(|| "plans what has changed, and applies that".to_owned()),
    }
}

/// Withdraws every approval of the plan that `object` has pending, and returns what those were. Under
/// a quorum, or after a rejection, it withdraws only the user's own.
pub async fn withdraw(client: &Client, object: &Terraform) -> Result<Vec<String>, Problem> {
    let name = object.name_any();
    let Some(plan) = object.status.as_ref().and_then(|status| status.plan.saved.as_ref()) else {
        return Err(refuse(format!("{name} has no pending plan")));
    };
    let failed = |error| not_allowed(error, "withdraw that");
    let (mut withdrawn, mut given) =
        (Vec::new(), approvals(client, object).list(&of_plan(plan)).await.map_err(failed)?.items);
    let only_own = !quorum(object).is_empty() || given.iter().any(|it| it.spec.rejection.is_some());
    if only_own {
        let user = own_approval(client, object, plan).await?.spec.approver;
        given.retain(|it| it.spec.approver == user);
        if given.is_empty() {
            return Err(refuse(format!("You have neither approved nor rejected {}", plan.id)));
        }
    }
    for approval in given {
        approvals(client, object)
            .delete_opt(&approval.name_any(), &DeleteParams::default())
            .await
            .map_err(failed)?;
        let what = if approval.spec.rejection.is_some() { "rejection" } else { "Approval" };
        withdrawn.push(format!("the {what} of {}", approval.spec.approver));
    }
    if !only_own && object.spec.approve_plan.as_ref() == Some(&plan.id) {
        edit(client, object, json!({ "spec": { "approvePlan": null } })).await.map_err(failed)?;
        withdrawn.push("spec.approvePlan".to_owned());
    }
    if !only_own && object.annotations().get(APPROVE_PLAN) == Some(&plan.id) {
        let change = json!({ "metadata": { "annotations": { APPROVE_PLAN: null } } });
        edit(client, object, change).await.map_err(failed)?;
        withdrawn.push(format!("the annotation {APPROVE_PLAN}"));
    }
    let status = require_unclaimed(client, object, &plan.id).await?;
    match status.plan.approved_by.filter(|_| withdrawn.is_empty()) {
        Some(order) => {
            Err(refuse(format!("{} is approved by {order}; change that in the spec", plan.id)))
        }
        None if withdrawn.is_empty() => Err(refuse(format!("{} is not approved", plan.id))),
        None => Ok(withdrawn),
    }
}

/// An approval in the user's name, with those of their groups that a guard asks about.
async fn own_approval(
    client: &Client,
    object: &Terraform,
    plan: &SavedPlan,
) -> Result<Approval, Problem> {
    let user =
        user_info(client).await.map_err(Problem::api(Reason::ApprovalFailed, "ask who you are"))?;
    let mut approval = Approval::of(object, plan, &user.username.unwrap_or_default());
    approval.spec.groups = user.groups.unwrap_or_default();
    approval.spec.groups.retain(|group| quorum(object).iter().any(|it| it.groups.contains(group)));
    Ok(approval)
}

async fn create_approval(
    client: &Client,
    object: &Terraform,
    plan: &SavedPlan,
    reason: Option<String>,
) -> Result<String, Problem> {
    let mut approval = own_approval(client, object, plan).await?;
    approval.spec.reason = reason;
    let created = approvals(client, object).create(&PostParams::default(), &approval).await;
    created
        .map(|it| it.spec.approver)
        .map_err(Problem::api(Reason::ApprovalFailed, "create the Approval"))
}
