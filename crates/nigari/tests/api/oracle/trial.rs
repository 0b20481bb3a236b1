//! One repository, taken through the same steps by the bare engine and by Nigari.

use std::collections::BTreeMap;

use futures::future::join_all;
use serde_json::Value;

use super::{
    bare::{Bare, Remains},
    comparison::{Aliases, differences},
    dev::Dev,
    inputs::{Inputs, Repository},
    object::Object,
    site::Cloud,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Approval {
    Auto,
    /// The runner that planned is gone before the approval comes.
    Manual,
}

/// A way to run a module through Nigari.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Git(Approval),
    Flux(Approval),
    Dev,
}

enum Subject {
    Object(Box<Object>),
    Dev(Box<Dev>),
}

struct Side {
    route: Route,
    subject: Subject,
    aliases: Aliases,
}

pub struct Trial {
    repository: Repository,
    bare: (Bare, Aliases),
    /// A second bare run. Where it differs from the first, no run can be expected to agree.
    control: Option<(Bare, Aliases)>,
    sides: Vec<Side>,
    steps: usize,
}

impl Side {
    async fn start(route: Route, cloud: Cloud) -> Self {
        let subject = match route {
            Route::Git(approval) | Route::Flux(approval) => {
                let uses_flux = matches!(route, Route::Flux(_));
                Subject::Object(Object::start(uses_flux, approval, cloud).await.into())
            }
            Route::Dev => Subject::Dev(Dev::start(cloud).await.into()),
        };
        Self { route, subject, aliases: Aliases::default() }
    }

    async fn run(&mut self, repository: &Repository, inputs: &Inputs) -> Result<Remains, String> {
        match &mut self.subject {
            Subject::Object(object) => object.run(repository, inputs).await,
            Subject::Dev(dev) => dev.run(repository, inputs).await,
        }
    }
}

async fn by_hand(
    (bare, aliases): &mut (Bare, Aliases),
    repository: &Repository,
    inputs: &Inputs,
) -> Value {
    let remains = bare.run(repository, inputs).await;
    aliases.normalise(bare.read(remains).await)
}

impl Trial {
    pub async fn start(routes: &[Route], cloud: Cloud) -> Self {
        Self {
            repository: Repository::new().await,
            bare: (Bare::start(cloud).await, Aliases::default()),
            control: None,
            sides: join_all(routes.iter().map(|route| Side::start(*route, cloud))).await,
            steps: 0,
        }
    }

    /// For a module that nobody has vetted, whose providers may draw any value at random.
    pub async fn with_control(self, cloud: Cloud) -> Self {
        Self { control: Some((Bare::start(cloud).await, Aliases::default())), ..self }
    }

    /// Fails unless every route ends as the bare engine does. Returns that outcome.
    pub async fn step(&mut self, inputs: &Inputs) -> Value {
        let (expected, found) = self.compare(inputs, inputs).await;
        let lines = found.iter().map(|(place, difference)| format!("\n{place}: {difference}"));
        assert!(found.is_empty(), "step {} differs:{}", self.steps, String::from_iter(lines));
        expected
    }

    /// The bare outcome, and the differences from it by route and place. Both get the bare files.
    pub async fn compare(
        &mut self,
        for_bare: &Inputs,
        for_nigari: &Inputs,
    ) -> (Value, BTreeMap<String, String>) {
        self.steps += 1;
        self.repository.push(&for_bare.branch, &for_bare.files).await;
        let expected = by_hand(&mut self.bare, &self.repository, for_bare).await;
        let mut by_chance = BTreeMap::new();
        if let Some(control) = &mut self.control {
            by_chance = differences(&expected, &by_hand(control, &self.repository, for_bare).await);
            by_chance.iter().for_each(|(place, how)| println!("Not compared: {place}: {how}"));
        }

        let runs = self.sides.iter_mut().map(|side| side.run(&self.repository, for_nigari));
        let (results, mut found) = (join_all(runs).await, BTreeMap::new());
        for (side, result) in self.sides.iter_mut().zip(results) {
            let mut differing = match result {
                Ok(remains) => {
                    differences(&expected, &side.aliases.normalise(self.bare.0.read(remains).await))
                }
                Err(failure) => [("fails".to_owned(), failure)].into(),
            };
            differing.retain(|place, _| !by_chance.contains_key(place));
            let route = side.route;
            found.extend(
                differing.into_iter().map(|(place, how)| (format!("{route:?} {place}"), how)),
            );
        }
        (expected, found)
    }
}
