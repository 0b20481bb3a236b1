//! Approving a plan as the client's user, and withdrawing an approval.

use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use nigari_api::{
    Approval, Reason, Terraform,
    guard::{Effect, describe},
    names::APPROVE_PLAN,
    terraform::SavedPlan,
};
use nigari_base::errors::api_message;
use nigari_kube_ext::{
    cluster::user_name, errors::is_status, key::Key, objects::reread, problem::Problem,
};
use nigari_store::approvals::{approvals, check_approver_policy, of_plan};
use serde_json::{Value, json};

const FIELD_MANAGER: &str = "nigari";
/// How a plan was approved.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// By an `Approval` in this user's name.
    Approval(String),
    /// By an edit of the object, which names nobody.
    Edit,
}

/// Approves the plan `id` as the client's user, if `object` still has it pending.
///
/// A user who may not create Approvals edits the object, where that is enough.
pub async fn approve(client: &Client, object: &Terraform, id: &str) -> Result<Route, Problem> {
    let refuse = |why: String| Problem::permanent(Reason::ApprovalFailed, why);
    let (name, spec) = (object.name_any(), &object.spec);
    let plan = match object.status.as_ref().and_then(|status| status.plan.saved.as_ref()) {
        Some(plan) if plan.id == id => plan,
        Some(other) => {
            return Err(refuse(format!(
                "{id} has been superseded by {}; read that first",
                other.id
            )));
        }
        None => return Err(refuse(format!("{id} is no longer pending"))),
    };
    if spec.plan_only == Some(true) || spec.pull_request_commit().is_some() {
        return Err(refuse(format!("{name} only plans, so no approval applies its plan")));
    }
    if let Some(rules) = describe(&plan.findings, Effect::Deny) {
        return Err(refuse(format!("{id} is denied, and cannot be approved: {rules}")));
    }
    let obstacle = match check_approver_policy(client, object, plan).await? {
        Ok(()) => return create_approval(client, object, plan).await.map(Route::Approval),
        Err(why) => why,
    };
    if plan.findings.iter().any(|it| it.effect == Effect::Hold && it.policy.is_some()) {
        return Err(Problem::permanent(
            Reason::AccessDenied,
            format!("A GuardPolicy holds {id}, so it needs an Approval: {obstacle}"),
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

async fn edit(client: &Client, object: &Terraform, change: Value) -> kube::Result<Terraform> {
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

/// Withdraws every approval of the plan that `object` has pending, and returns what those were.
pub async fn withdraw(client: &Client, object: &Terraform) -> Result<Vec<String>, Problem> {
    let refuse = |why: String| Problem::permanent(Reason::ApprovalFailed, why);
    let name = object.name_any();
    let Some(plan) = object.status.as_ref().and_then(|status| status.plan.saved.as_ref()) else {
        return Err(refuse(format!("{name} has no pending plan")));
    };
    let failed = |error| match is_status(&error, 403) {
        true => Problem::permanent(
            Reason::AccessDenied,
            format!("You may not withdraw that: {}", api_message(&error)),
        ),
        false => Problem::api(Reason::ApprovalFailed, "withdraw the approval")(error),
    };
    let mut withdrawn = Vec::new();
    for approval in approvals(client, object).list(&of_plan(plan)).await.map_err(failed)? {
        approvals(client, object)
            .delete_opt(&approval.name_any(), &DeleteParams::default())
            .await
            .map_err(failed)?;
        withdrawn.push(format!("the Approval of {}", approval.spec.approver));
    }
    if object.spec.approve_plan.as_ref() == Some(&plan.id) {
        edit(client, object, json!({ "spec": { "approvePlan": null } })).await.map_err(failed)?;
        withdrawn.push("spec.approvePlan".to_owned());
    }
    if object.annotations().get(APPROVE_PLAN) == Some(&plan.id) {
        let change = json!({ "metadata": { "annotations": { APPROVE_PLAN: null } } });
        edit(client, object, change).await.map_err(failed)?;
        withdrawn.push(format!("the annotation {APPROVE_PLAN}"));
    }
    let status = reread(client, object).await?.and_then(|now| now.status).unwrap_or_default();
    if status.active_run.and_then(|run| run.claim).is_some_and(|claim| claim.plan == plan.id) {
        return Err(refuse(format!(
            "{} is being applied already; `nigari cancel {name}` interrupts that",
            plan.id
        )));
    }
    match status.plan.approved_by.filter(|_| withdrawn.is_empty()) {
        Some(order) => {
            Err(refuse(format!("{} is approved by {order}; change that in the spec", plan.id)))
        }
        None if withdrawn.is_empty() => Err(refuse(format!("{} is not approved", plan.id))),
        None => Ok(withdrawn),
    }
}

async fn create_approval(
    client: &Client,
    object: &Terraform,
    plan: &SavedPlan,
) -> Result<String, Problem> {
    let user =
        user_name(client).await.map_err(Problem::api(Reason::ApprovalFailed, "ask who you are"))?;
    let approval = Approval::of(object, plan, &user);
    let created = approvals(client, object).create(&PostParams::default(), &approval).await;
    created.map(|_| user).map_err(Problem::api(Reason::ApprovalFailed, "create the Approval"))
}
