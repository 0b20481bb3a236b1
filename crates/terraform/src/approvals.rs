//! `Approval` objects: giving one, finding one that counts, and clearing them away.

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use nigari_api::{
    Approval, Terraform,
    approval::APPROVER_POLICY,
    guard::{Effect, describe},
    names::APPROVE_PLAN,
    terraform::SavedPlan,
};
use nigari_operator::{api_message, cluster::user_name, is_status};
use serde_json::{Value, json};

use crate::{
    context::{Key, reread},
    decide::STANDING_ORDERS,
    problem::{
        Problem,
        reason::{ACCESS_DENIED, APPROVAL_FAILED},
    },
};

const FIELD_MANAGER: &str = "nigari";

/// Who has approved the pending plan, or why their `Approval` does not count.
pub(crate) type Approver = Result<String, String>;

/// How a plan was approved.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// By an `Approval` in this user's name.
    Approval(String),
    /// By an edit of the object, which names nobody.
    Edit,
}

fn approvals(client: &Client, object: &Terraform) -> Api<Approval> {
    Api::namespaced(client.clone(), &Key::of(object).namespace)
}

fn of_plan(plan: &SavedPlan) -> ListParams {
    ListParams::default().fields(&format!("spec.digest={}", plan.digest))
}

/// Rehearses a forgery. Only the API server's refusal proves that names are checked.
async fn require_checked_names(
    client: &Client,
    object: &Terraform,
    plan: &SavedPlan,
) -> Result<(), String> {
    let rehearsal = PostParams { dry_run: true, field_manager: None };
    let forged = Approval::of(object, plan, "nigari:nobody");
    match approvals(client, object).create(&rehearsal, &forged).await {
        Err(error) if api_message(&error).contains(APPROVER_POLICY) => Ok(()),
        Err(error) => Err(api_message(&error)),
        Ok(_) => Err(format!(
            "the admission policy {APPROVER_POLICY} is not in force; run `nigari crds --apply`"
        )),
    }
}

pub(crate) async fn find(
    client: &Client,
    object: &Terraform,
    plan: &SavedPlan,
) -> Result<Option<Approver>, Problem> {
    let listed = approvals(client, object).list(&of_plan(plan)).await;
    let mut given = listed.map_err(Problem::api(APPROVAL_FAILED, "list Approvals"))?.items;
    given.retain(|it| it.is_for(plan) && it.spec.terraform == object.name_any());
    let Some(approval) = given.into_iter().max_by_key(ResourceExt::creation_timestamp) else {
        return Ok(None);
    };
    if let Err(why) = require_checked_names(client, object, plan).await {
        return Ok(Some(Err(why)));
    }
    let policies = Api::<ValidatingAdmissionPolicy>::all(client.clone());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    let (policy, binding) = tokio::try_join!(
        policies.get_metadata(APPROVER_POLICY),
        bindings.get_metadata(APPROVER_POLICY)
    )
    .map_err(Problem::api(APPROVAL_FAILED, format!("read the policy {APPROVER_POLICY}")))?;
    let checked_since = policy.creation_timestamp().max(binding.creation_timestamp());
    Ok(Some(match checked_since <= approval.creation_timestamp() {
        true => Ok(approval.spec.approver),
        false => Err(format!(
            "{} was made before names were checked; delete it, and approve again",
            approval.name_any()
        )),
    }))
}

/// Deletes those of a plan that is no longer pending.
pub(crate) async fn remove(
    client: &Client,
    object: &Terraform,
    plan: &SavedPlan,
) -> kube::Result<()> {
    approvals(client, object)
        .delete_collection(&DeleteParams::default(), &of_plan(plan))
        .await
        .map(drop)
}

/// Approves the plan `id` as the client's user, if `object` still has it pending.
///
/// A user who may not create Approvals edits the object, where that is enough.
pub async fn approve(client: &Client, object: &Terraform, id: &str) -> Result<Route, Problem> {
    let refuse = |why: String| Problem::permanent(APPROVAL_FAILED, why);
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
    let obstacle = match require_checked_names(client, object, plan).await {
        Ok(()) => return give(client, object, plan).await.map(Route::Approval),
        Err(why) => why,
    };
    if plan.findings.iter().any(|it| it.effect == Effect::Hold && it.policy.is_some()) {
        return Err(Problem::permanent(
            ACCESS_DENIED,
            format!("A GuardPolicy holds {id}, so it needs an Approval: {obstacle}"),
        ));
    }
    // There the field stays as it is, or every later plan would wait too.
    let change = match spec.approve_plan.as_deref() == Some("auto") || spec.force == Some(true) {
        true => json!({ "metadata": { "annotations": { APPROVE_PLAN: id } } }),
        false => json!({ "spec": { "approvePlan": id } }),
    };
    match edit(client, object, change).await {
        Err(error) if is_status(&error, 403) => Err(Problem::permanent(
            ACCESS_DENIED,
            format!("You may not approve {name}: {obstacle}"),
        )),
        edited => edited
            .map(|_| Route::Edit)
            .map_err(Problem::api(APPROVAL_FAILED, format!("update {name}"))),
    }
}

async fn edit(client: &Client, object: &Terraform, change: Value) -> kube::Result<Terraform> {
    let params =
        PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
    let objects = Api::<Terraform>::namespaced(client.clone(), &Key::of(object).namespace);
    objects.patch(&object.name_any(), &params, &Patch::Merge(change)).await
}

/// What a suspended object does once it is resumed, if that changes anything without a further word.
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

/// Whether a person has approved the pending plan. The spec's standing orders cannot be withdrawn.
pub fn is_withdrawable(approved_by: &str) -> bool {
    !STANDING_ORDERS.contains(&approved_by)
}

/// Takes back every approval of the plan that `object` has pending, and returns what those were.
pub async fn withdraw(client: &Client, object: &Terraform) -> Result<Vec<String>, Problem> {
    let refuse = |why: String| Problem::permanent(APPROVAL_FAILED, why);
    let name = object.name_any();
    let Some(plan) = object.status.as_ref().and_then(|status| status.plan.saved.as_ref()) else {
        return Err(refuse(format!("{name} has no pending plan")));
    };
    let failed = |error| match is_status(&error, 403) {
        true => Problem::permanent(
            ACCESS_DENIED,
            format!("You may not withdraw that: {}", api_message(&error)),
        ),
        false => Problem::api(APPROVAL_FAILED, "withdraw the approval")(error),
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

async fn give(client: &Client, object: &Terraform, plan: &SavedPlan) -> Result<String, Problem> {
    let user = user_name(client).await.map_err(Problem::api(APPROVAL_FAILED, "ask who you are"))?;
    let approval = Approval::of(object, plan, &user);
    let created = approvals(client, object).create(&PostParams::default(), &approval).await;
    created.map(|_| user).map_err(Problem::api(APPROVAL_FAILED, "create the Approval"))
}
