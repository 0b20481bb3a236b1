//! Finding, verifying and deleting `Approval` objects.

use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
};
use nigari_api::{Approval, Reason, Terraform, terraform::SavedPlan, vouching::APPROVER_POLICY};
use nigari_kube_ext::{key::Key, problem::Problem};

use crate::vouching::{self, NOBODY};

/// Who has approved the pending plan, or why their `Approval` does not count.
pub type Approver = Result<String, String>;

/// The API for the Approvals in `object`'s namespace.
pub fn approvals(client: &Client, object: &Terraform) -> Api<Approval> {
    Api::namespaced(client.clone(), &Key::of(object).namespace)
}

/// Selects the Approvals of `plan`, by its digest.
pub fn of_plan(plan: &SavedPlan) -> ListParams {
    ListParams::default().fields(&format!("spec.digest={}", plan.digest))
}

/// Sends a dry-run `Approval` in another user's name, and expects a refusal.
pub async fn check_approver_policy(
    client: &Client,
    object: &Terraform,
    plan: &SavedPlan,
) -> Result<Result<(), String>, Problem> {
    let forged = Approval::of(object, plan, NOBODY);
    vouching::check(&approvals(client, object), &forged, APPROVER_POLICY).await
}

/// The approver in the newest `Approval` of `plan`, if there is one. It counts only if the
/// admission policy is in force, and existed when the `Approval` was created.
pub async fn find(
    client: &Client,
    object: &Terraform,
    plan: &SavedPlan,
) -> Result<Option<Approver>, Problem> {
    let listed = approvals(client, object).list(&of_plan(plan)).await;
    let mut given = listed.map_err(Problem::api(Reason::ApprovalFailed, "list Approvals"))?.items;
    given.retain(|it| it.is_for(plan) && it.spec.terraform == object.name_any());
    let Some(approval) = given.into_iter().max_by_key(ResourceExt::creation_timestamp) else {
        return Ok(None);
    };
    let checked = check_approver_policy(client, object, plan).await;
    if let Err(why) = checked.unwrap_or_else(|outage| Err(outage.message)) {
        return Ok(Some(Err(why)));
    }
    let checked_since = vouching::in_force_since(client, APPROVER_POLICY).await?;
    Ok(Some(match checked_since <= approval.creation_timestamp() {
        true => Ok(approval.spec.approver),
        false => Err(format!(
            "{} was made before names were checked; delete it, and approve again",
            approval.name_any()
        )),
    }))
}

/// Deletes the Approvals of `plan`.
pub async fn remove(client: &Client, object: &Terraform, plan: &SavedPlan) -> kube::Result<()> {
    approvals(client, object)
        .delete_collection(&DeleteParams::default(), &of_plan(plan))
        .await
        .map(drop)
}
