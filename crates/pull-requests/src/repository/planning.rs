//! One pass over one pull request: a copy for each affected object, and a row for what it has found.

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;
use nigari_api::{Terraform, TerraformSet};
use nigari_base::files::blocking;
use nigari_kube_ext::key::Key;
use nigari_store::views::plan_view;
use serde_json::json;

use super::{
    Wanted, key,
    pull::PassContext,
    subjects::{Role, Subject, Subjects},
    trees::{Descents, Route, leaves_files_out, through_git},
};
use crate::{
    Error, Result,
    comment::{Outcome, Row},
    copies::{self, Copier},
    manifests::{self, Manifests},
    outputs::Changed,
    primaries::{Primary, label},
    scope::{Base, Snapshots, counts_named_paths_only},
    sets::{self, Preview},
    short_hash,
};

const UNSEEN: &str = "Only Flux can log in to the repository, and its artifact may lack the YAML files that change. \
    Narrow `manifests` in the planner's ConfigMap, or take `ignore` off the GitRepository";
const BEHIND: &str = "Its base has moved on, and Flux cannot merge. Merge the base branch into it";

/// What is remembered for as long as a pull request's commit and files stay the same.
#[derive(Default)]
pub struct Memory {
    /// By a hash of the object and its spec.
    modules: HashMap<String, Merged>,
    /// By the set, with a hash of its spec and base.
    previews: HashMap<Key, (String, Arc<Preview>)>,
    /// With the commit that they were merged into.
    manifests: Option<(Option<String>, Arc<Manifests>)>,
    pub(super) descents: Descents,
    pub awaits_flux: bool,
}

impl Memory {
    /// False once the manifests are known to stay as they are.
    pub fn may_change_manifests(&self) -> bool {
        self.manifests.as_ref().is_none_or(|(_, known)| **known != Manifests::default())
    }
}

/// One object's module after the merge.
#[derive(Clone)]
struct Merged {
    /// The commit that its copy merges into. That moves only when the module does, so that other
    /// commits cause no plan.
    base: Option<String>,
    /// The latest commit that was tried.
    tried: Option<String>,
    /// `None` if the module cannot be read. Its copy will say why.
    fingerprint: Option<String>,
    is_same: bool,
    is_gone: bool,
}

pub struct Planning<'a> {
    pub visit: &'a PassContext<'a>,
    pub copier: Copier<'a>,
    pub files: Option<&'a [String]>,
    pub memory: &'a mut Memory,
    pub wanted: &'a mut Wanted,
    pub snapshots: Snapshots,
}

impl Planning<'_> {
    /// Nothing of an untrusted commit runs, and no copy is made for it.
    pub async fn rows(mut self, mut subjects: Subjects<'_>, is_trusted: bool) -> Vec<Row> {
        self.memory.awaits_flux = false;
        match self.manifests(is_trusted).await {
            Ok(Some(manifests)) => subjects.take_manifests(&manifests),
            Ok(None) => subjects.add_row(Row::of("manifests", Outcome::Planning)),
            Err(error) => {
                subjects.add_row(Row::of("manifests", Outcome::Failed(error.to_string())))
            }
        }
        for (set, at) in self.visit.sets {
            let (key, edited) =
                (Key::of(&**set), subjects.edited_sets.get(&Key::of(&**set)).cloned());
            if !self.visit.bases[*at].is_base_of(self.copier.pull)
                || (edited.is_none() && !sets::may_change(set, self.files))
            {
                continue;
            }
            match if is_trusted { self.preview(set, edited, *at).await } else { Ok(None) } {
                Ok(Some(preview)) => subjects.take_preview(&key, &preview),
                Ok(None) => subjects.add_row(Row::of(key, Outcome::Planning)),
                Err(error) => subjects.add_row(Row::of(key, Outcome::Failed(error.to_string()))),
            }
        }
        let (mut rows, subjects) = subjects.in_order();
        if !is_trusted {
            let affected = subjects
                .iter()
                .filter(|it| it.role != Role::Follows)
                .map(|it| label(&it.primary.object));
            return rows
                .into_iter()
                .map(|it| it.object)
                .chain(affected)
                .map(|it| Row::of(it, Outcome::Untrusted))
                .collect();
        }
        let mut changed = Changed::default();
        for subject in &subjects {
            let object = &subject.primary.object;
            let mut row = Row {
                followers: subject.primary.followers.clone(),
                ..Row::of(label(object), Outcome::Planning)
            };
            let outcome = self.plan(subject, &mut changed, &mut row).await;
            let Some(outcome) =
                outcome.unwrap_or_else(|error| Some(Outcome::Failed(error.to_string())))
            else {
                continue;
            };
            if outcome == Outcome::Planning {
                changed.note_awaited(object);
            }
            rows.push(Row { outcome, ..row });
        }
        rows
    }

    /// `None` until Flux has fetched the commit.
    async fn manifests(&mut self, is_trusted: bool) -> Result<Option<Arc<Manifests>>> {
        let (visit, globs) = (self.visit, self.visit.assignment.manifests.clone());
        let all = visit.assignment.primaries.iter().zip(visit.bases);
        let readable =
            all.filter(|(_, base)| base.is_base_of(self.copier.pull) && base.unreadable.is_none());
        let anchor = readable
            .min_by_key(|(primary, base)| (base.merge_target().is_none(), primary.flux.is_some()));
        let may_change =
            self.files.is_none_or(|files| files.iter().any(|it| manifests::may_hold(&globs, it)));
        let Some((primary, base)) = anchor.filter(|_| may_change) else {
            return Ok(Some(Arc::default()));
        };
        let onto = base.merge_target();
        // Most pull requests change none, and need not be fetched again for each commit of the base.
        if let Some((_, known)) = self
            .memory
            .manifests
            .as_ref()
            .filter(|(at, known)| at.as_ref() == onto || **known == Manifests::default())
        {
            return Ok(Some(known.clone()));
        }
        // Flux's artifact may leave the manifests out, so Git comes first.
        let trees = match through_git(primary).zip(base.commit.as_ref()) {
            Some((git, commit)) => {
                let after = self.fetch(&self.copier.object(&git, onto)).await?;
                [self.fetch(&self.copier.at_base(&git, commit)).await?, after]
            }
            None if leaves_files_out(primary) || !is_trusted => return Err(Error::new(UNSEEN)),
            None => match self.merged(primary, None).await? {
                Some(after) => [self.fetch(&primary.object).await?, after],
                None => return Ok(None),
            },
        };
        let files = self.files.map(<[String]>::to_vec);
        let compare = move || {
            Ok(manifests::compare(
                trees.each_ref().map(|it| it.files()).each_ref(),
                files.as_deref(),
                &globs,
            ))
        };
        let found = Arc::new(
            blocking(compare)
                .await
                .map_err(|error| Error::new(error.to_string()))?
                .map_err(Error::new)?,
        );
        // A base that has all of the change may be this merge, which the forge reports later.
        let earlier = self.memory.manifests.take().filter(|_| *found == Manifests::default());
        let found = earlier.map_or(found, |it| it.1);
        self.memory.manifests = Some((onto.cloned(), found.clone()));
        Ok(Some(found))
    }

    /// `None` until the commit has been fetched, with the source of the member at `at`.
    async fn preview(
        &mut self,
        set: &Arc<TerraformSet>,
        edited: Option<Arc<TerraformSet>>,
        at: usize,
    ) -> Result<Option<Arc<Preview>>> {
        let (member, base) = (&self.visit.assignment.primaries[at], &self.visit.bases[at]);
        base.unreadable.clone().map_or(Ok(()), Err)?;
        let primary = match self.route(member, base.merge_target()).await? {
            Route::Merged(primary) => *primary,
            Route::Unmerged | Route::Behind => member.clone(),
        };
        let files = self.files.filter(|_| edited.is_none()).map(<[String]>::to_vec);
        let edited = edited.unwrap_or(set.clone());
        let version = short_hash(&json!([set.spec, edited.spec, base.commit]).to_string());
        if let Some((_, known)) =
            self.memory.previews.get(&Key::of(&**set)).filter(|it| it.0 == version).cloned()
        {
            return Ok(self.await_source(&primary, true).await?.then_some(known));
        }
        let Some(after) = self.merged(&primary, base.merge_target()).await? else {
            return Ok(None);
        };
        let trees = [self.fetch(&member.object).await?, after];
        let preview =
            Arc::new(sets::preview(self.visit.context, [set.clone(), edited], trees, files).await?);
        self.memory.previews.insert(Key::of(&**set), (version, preview.clone()));
        Ok(Some(preview))
    }

    /// `None` until the commit has been fetched.
    async fn module(&mut self, primary: &Primary, base: &Base) -> Result<Option<Merged>> {
        let (object, onto) = (&primary.object, base.merge_target().cloned());
        let id = short_hash(&json!([label(object), object.spec]).to_string());
        let known = self.memory.modules.get(&id).cloned();
        if let Some(known) = known.as_ref().filter(|it| it.tried == onto) {
            return Ok(self.await_source(primary, true).await?.then(|| known.clone()));
        }
        let Some(snapshot) = self.merged(primary, onto.as_ref()).await? else { return Ok(None) };
        let copy = self.copier.object(primary, onto.as_ref());
        let module = self
            .visit
            .context
            .controller
            .module(&copy, &snapshot, counts_named_paths_only(primary))
            .await;
        let fingerprint = module.ok().map(|it| it.fingerprint);
        let path = object.spec.path.as_deref().unwrap_or_default();
        let is_gone = fingerprint.is_none()
            && base.fingerprint.is_some()
            && snapshot.files().require(path, object.spec.terragrunt.is_some()).is_err();
        let is_same = fingerprint.is_some() && fingerprint == base.fingerprint;
        let merged = match known {
            // A base that has all of the change may be this merge, which the forge reports later.
            Some(known)
                if !known.is_same
                    && (is_same || (fingerprint.is_some() && known.fingerprint == fingerprint)) =>
            {
                Merged { tried: onto, ..known }
            }
            _ => Merged { base: onto.clone(), tried: onto, fingerprint, is_same, is_gone },
        };
        self.memory.modules.insert(id, merged.clone());
        Ok(Some(merged))
    }

    /// `None` if the merge leaves the object's plan as it is. Gives `row` its notes.
    async fn plan(
        &mut self,
        subject: &Subject,
        changed: &mut Changed,
        row: &mut Row,
    ) -> Result<Option<Outcome>> {
        let (base, role) = (&self.visit.bases[subject.anchor], subject.role);
        let carried = changed.read_by(&subject.primary.object);
        if role == Role::Follows
            && !carried.is_awaited
            && (carried.known.is_empty() || carried.has_unknown)
        {
            return Ok(carried.has_unknown.then_some(Outcome::Follows));
        }
        base.unreadable.clone().map_or(Ok(()), Err)?;
        if role == Role::Deleted {
            return self.leave(&subject.primary, base, row, "Its manifest goes").await.map(Some);
        }
        // An earlier copy stays while this one waits, so that its plan need not be made again.
        let copy_key = key(&self.copier.object(&subject.primary, None));
        self.wanted.objects.insert(copy_key.clone());
        let primary = match self.route(&subject.primary, base.merge_target()).await? {
            Route::Merged(primary) => *primary,
            Route::Unmerged => {
                row.notes.push(
                    "Only Flux can read its source, so the commit is planned, and not its merge"
                        .to_owned(),
                );
                subject.primary.clone()
            }
            Route::Behind => return Ok(Some(Outcome::NotPlanned(BEHIND.to_owned()))),
        };
        let Some(module) = self.module(&primary, base).await?.filter(|_| !carried.is_awaited)
        else {
            return Ok(Some(Outcome::Planning));
        };
        self.wanted.objects.remove(&copy_key);
        match role {
            Role::Touched if module.is_gone => {
                return self
                    .leave(
                        &subject.primary,
                        base,
                        row,
                        "Its directory goes, so delete the object too",
                    )
                    .await
                    .map(Some);
            }
            Role::Touched
                if module.is_same && (carried.known.is_empty() || carried.has_unknown) =>
            {
                return Ok(carried.has_unknown.then_some(Outcome::Follows));
            }
            Role::New => row.notes.push("It is new, and planned from an empty state".to_owned()),
            _ => {}
        }
        row.notes.extend(carried.has_unknown.then(|| {
            "An output that it reads is not known before the apply, so the present one is used"
                .to_owned()
        }));
        row.notes
            .extend((!carried.known.is_empty()).then(|| "It reads planned outputs".to_owned()));
        let mut copy = self.copier.object(&primary, module.base.as_ref());
        copy.spec.branch_planner.get_or_insert_default().outputs =
            Some(carried.known).filter(|it| !it.is_empty());
        self.run(&primary, copy, Some(changed), row).await.map(Some)
    }

    /// Says what deleting the object would do.
    async fn leave(
        &mut self,
        primary: &Primary,
        base: &Base,
        row: &mut Row,
        cause: &str,
    ) -> Result<Outcome> {
        let object = &primary.object;
        row.notes.push(cause.to_owned());
        if let Some(commit) =
            base.commit.as_ref().filter(|_| object.spec.destroy_resources_on_deletion == Some(true))
        {
            row.notes.push("Deleting it destroys its resources".to_owned());
            let mut copy = self.copier.at_base(primary, commit);
            copy.spec.destroy = Some(true);
            return self.run(primary, copy, None, row).await;
        }
        let count = object
            .status
            .as_ref()
            .and_then(|it| it.state.as_ref())
            .map_or(String::new(), |it| format!(" ({})", it.resources));
        row.notes.push(format!("Deleting it orphans its resources{count}, and keeps its state"));
        Ok(Outcome::Leaves)
    }

    async fn run(
        &mut self,
        primary: &Primary,
        copy: Terraform,
        changed: Option<&mut Changed>,
        row: &mut Row,
    ) -> Result<Outcome> {
        let (context, copy_key) = (self.visit.context, key(&copy));
        self.wanted.objects.insert(copy_key.clone());
        let copy = match self.copier.with_state(primary, copy).await? {
            Ok(copy) => copy,
            Err(why) => {
                self.wanted.objects.remove(&copy_key);
                return Ok(Outcome::NotPlanned(why.to_owned()));
            }
        };
        copies::admit(self.copier.context, &copy, &self.wanted.objects)
            .inspect_err(|_| drop(self.wanted.objects.take(&copy_key)))?;
        let copy = copies::ensure_object(self.copier.context, copy).await?;
        let mut outcome = copies::outcome(&copy);
        if let Outcome::Planned { text, .. } = &mut outcome {
            // The view may be that of a newer plan already, whose status is on its way.
            let Ok(view) = plan_view(&context.client, &copy).await else {
                return Ok(Outcome::Planning);
            };
            let view = view.unwrap_or_default();
            changed.into_iter().for_each(|changed| changed.note_plan(&primary.object, &view));
            let (namespace, name) = (copy.namespace().unwrap_or_default(), copy.name_any());
            let shown = Some(view.text).filter(|text| !text.is_empty());
            let shown = shown.unwrap_or(format!(
                "Too large to show. Run: nigari show plan -n {namespace} {name}"
            ));
            let review =
                copy.status.as_ref().and_then(|it| it.plan.saved.as_ref()?.review.as_ref());
            *text = nigari_api::steps::annotate(&shown, review.map_or(&[], |it| &it.steps));
            row.link = context
                .settings
                .console_url
                .as_ref()
                .and_then(|it| it.join(&format!("/objects/{namespace}/{name}/plan")).ok());
        }
        Ok(outcome)
    }
}
