//! A set's grid of stacks by stages, and promoting a stage as the client's user.

use std::{collections::BTreeMap, time::Duration};

use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
    core::DeserializeGuard,
    runtime::wait::await_condition,
};
use nigari_api::{
    Promotion, Reason, Terraform, TerraformSet,
    attention::next_command,
    names::{PLANNER, SET, dns_label, label_value},
    set::{Membership, Progress, PromotionSpec, Standing},
};
use nigari_base::{errors::api_message, text::shorten};
use nigari_kube_ext::{
    cluster::user_name, conditions::find, errors::is_status, key::Key, paging, problem::Problem,
};
use serde::Serialize;
use tokio::time::timeout;

const ANSWER_LIMIT: Duration = Duration::from_secs(45);
const MAX_MESSAGE_BYTES: usize = 240;

/// A set's members.
#[derive(Debug, Default, Serialize)]
pub struct Grid {
    /// By stack, and then by stage.
    pub stacks: BTreeMap<String, BTreeMap<String, Vec<Cell>>>,
    /// The namespaces whose members the user may not list.
    pub hidden: Vec<String>,
}

/// One member.
#[derive(Debug, Serialize)]
pub struct Cell {
    /// Its object's namespace.
    pub namespace: String,
    /// Its object's name.
    pub name: String,
    /// The start of the hash of the revision that it runs.
    pub revision: String,
    /// How far it is.
    pub progress: Progress,
    /// Whether its set no longer generates it.
    pub gone: bool,
    /// Its `Ready` condition's message, unless it is ready.
    pub message: String,
    /// The next command, if it needs a person or waits for an object that does.
    pub command: Option<String>,
}

/// The set's members, and the namespaces where the user may not look for them.
pub async fn members(
    client: &Client,
    set: &TerraformSet,
) -> Result<(Vec<(Terraform, Membership)>, Vec<String>), Problem> {
    let (key, mut found, mut hidden) = (Key::of(set), Vec::new(), Vec::new());
    let ours =
        ListParams::default().labels(&format!("{SET}={},{PLANNER}!=true", label_value(&key.name)));
    let keep = |object: DeserializeGuard<Terraform>| {
        let mut object = object.0.ok()?;
        object.metadata.managed_fields = None;
        let place = Membership::of(&object)
            .filter(|it| (&it.namespace, &it.set) == (&key.namespace, &key.name))?;
        Some((object, place))
    };
    for namespace in
        [&key.namespace].into_iter().chain(set.status.iter().flat_map(|it| &it.namespaces))
    {
        let api = &Api::<DeserializeGuard<Terraform>>::namespaced(client.clone(), namespace);
        match paging::collect(ours.clone(), |page| async move { api.list(&page).await }, keep).await
        {
            Err(error) if is_status(&error, 403) => hidden.push(namespace.clone()),
            listed => found.extend(
                listed.map_err(Problem::api(Reason::ReconciliationFailed, "list the members"))?,
            ),
        }
    }
    Ok((found, hidden))
}

impl Grid {
    /// Lists the members of `set`.
    pub async fn of(client: &Client, set: &TerraformSet) -> Result<Self, Problem> {
        let (members, hidden) = members(client, set).await?;
        let mut grid = Self { hidden, ..Self::default() };
        for (object, place) in members {
            let (Key { namespace, name }, progress) = (Key::of(&object), place.progress(&object));
            let ready = object.status.as_ref().and_then(|status| find(&status.conditions, "Ready"));
            let message = ready
                .filter(|_| progress != Progress::Ready)
                .map(|it| shorten(&it.message, MAX_MESSAGE_BYTES));
            let (revision, gone) = (place.pin.short().to_owned(), place.standing == Standing::Gone);
            let cell = Cell {
                namespace,
                name,
                revision,
                progress,
                gone,
                message: message.unwrap_or_default(),
                command: next_command(&object),
            };
            grid.stacks.entry(place.stack).or_default().entry(place.stage).or_default().push(cell);
        }
        Ok(grid)
    }
}

/// Asks for the move in `spec`, in the user's name. Returns the manager's answer, if it has moved.
pub async fn promote(
    client: &Client,
    set: &TerraformSet,
    spec: PromotionSpec,
) -> Result<String, Problem> {
    let failed = |action| Problem::api(Reason::ApprovalFailed, action);
    let (key, promoter) =
        (Key::of(set), user_name(client).await.map_err(failed("ask who you are"))?);
    let metadata = ObjectMeta {
        generate_name: Some(dns_label(&format!("{}-{}", key.name, spec.stage)) + "-"),
        owner_references: Some(set.owner_ref(&()).into_iter().collect()),
        ..ObjectMeta::default()
    };
    let request = Promotion {
        metadata,
        spec: PromotionSpec { set: key.name, promoter, ..spec },
        status: None,
    };
    let api = Api::<Promotion>::namespaced(client.clone(), &key.namespace);
    let name = match api.create(&PostParams::default(), &request).await {
        Err(error) if is_status(&error, 403) => {
            return Err(Problem::permanent(
                Reason::AccessDenied,
                format!("You may not do that: {}", api_message(&error)),
            ));
        }
        created => created.map_err(failed("create the Promotion"))?.name_any(),
    };
    let is_answered = |it: Option<&Promotion>| it.is_none_or(|it| it.status.is_some());
    let answered = timeout(ANSWER_LIMIT, await_condition(api, &name, is_answered)).await;
    match answered.ok().and_then(|it| it.ok()??.status) {
        Some(answer) if answer.accepted => Ok(answer.message),
        Some(answer) => Err(Problem::permanent(Reason::ApprovalFailed, answer.message)),
        None => {
            let message = format!(
                "The manager has not answered, and may still do it. To follow or withdraw it, use \
                 `kubectl get` or `delete` on `promotion {name} -n {}`",
                key.namespace
            );
            Err(Problem::transient(Reason::ApprovalFailed, message))
        }
    }
}
