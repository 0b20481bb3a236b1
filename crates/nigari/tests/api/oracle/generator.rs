//! Draws a repository from the corpus, and the edits that people then make.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    corpus::{Corpus, ENCRYPTION, FEATURES, LAST_STAGE, Stages, all_at},
    inputs::Inputs,
    trial::{Approval, Route},
};

/// Texts that a careless quoting, trimming or masking would alter.
const TEXTS: [&str; 7] = [
    "plain words",
    "${not.a.template}",
    "a \"quoted\" \\ word",
    "two\nlines\n",
    "[1]",
    "true",
    "größe",
];

#[derive(Clone, Copy, Debug)]
enum Edit {
    /// A commit that takes one feature to its next stage.
    Advance,
    AddOrRemove,
    /// A commit that no module reads.
    Document,
    /// To a new branch with a change on it, or back to `main` once that is merged.
    SwitchBranch,
    SetVariable,
    ToggleVarFile,
    RotateSecret,
}

pub struct Generator<'a> {
    corpus: &'a Corpus,
    chance: Rng,
    /// Dealt without putting back, so that a short run meets every kind.
    deck: Vec<Edit>,
    stages: Stages,
    edits: usize,
    pub inputs: Inputs,
}

impl<'a> Generator<'a> {
    pub fn new(corpus: &'a Corpus, seed: u64) -> Self {
        let mut chance = Rng::with_seed(seed);
        let mut stages = all_at(1, &[]);
        for feature in FEATURES.into_iter().chain([ENCRYPTION]) {
            if chance.u8(..3) == 0 {
                stages.insert(feature, chance.usize(1..LAST_STAGE));
            }
        }
        let mut inputs = corpus.inputs(&stages);
        inputs.workspace = if chance.bool() { "default" } else { "eu-west" }.into();
        println!("{stages:?} in workspace {}", inputs.workspace);
        Self { corpus, chance, deck: Vec::new(), stages, edits: 0, inputs }
    }

    /// Both sources and both kinds of approval, or now and then `dev`.
    pub fn routes(&mut self) -> Vec<Route> {
        match self.chance.u8(..7) {
            0..3 => vec![Route::Git(Approval::Auto), Route::Flux(Approval::Manual)],
            3..6 => vec![Route::Git(Approval::Manual), Route::Flux(Approval::Auto)],
            _ => vec![Route::Dev],
        }
    }

    pub fn edit(&mut self) {
        use Edit::*;
        if self.deck.is_empty() {
            self.deck = vec![
                Advance,
                Advance,
                AddOrRemove,
                Document,
                SwitchBranch,
                SwitchBranch,
                SetVariable,
                ToggleVarFile,
                RotateSecret,
            ];
            self.chance.shuffle(&mut self.deck);
        }
        let edit = self.deck.pop().unwrap();
        self.edits += 1;
        let what = match edit {
            Advance => self.advance(),
            AddOrRemove => self.add_or_remove(),
            Document => self.commit(),
            SwitchBranch if self.inputs.branch == "main" => {
                self.inputs.branch = format!("team/change-{}", self.edits);
                self.advance()
            }
            SwitchBranch => {
                self.inputs.branch = "main".into();
                self.commit()
            }
            SetVariable => self.set_variable(),
            ToggleVarFile => {
                if self.inputs.var_files.pop().is_none() {
                    self.inputs.var_files.push("config/large.tfvars".into());
                }
                format!("{:?}", self.inputs.var_files)
            }
            RotateSecret => {
                let name = self.chance.choice(["password", "password", "token"]).unwrap();
                let value = self.text().repeat(self.edits);
                self.inputs.secrets.insert(name.into(), value.clone());
                format!("{name} = {value:?}")
            }
        };
        println!("{edit:?}: {what}");
    }

    fn text(&mut self) -> &'static str {
        self.chance.choice(TEXTS).unwrap()
    }

    fn commit(&mut self) -> String {
        let readme = format!("Edition {}\n", self.edits);
        self.inputs.files = self.corpus.files(&self.stages).with_file("README.md", &readme);
        format!("{:?} on {}", self.stages, self.inputs.branch)
    }

    /// After the last stage, the commits are reverted.
    fn advance(&mut self) -> String {
        let stage = self.chance.choice(self.stages.values_mut()).unwrap();
        *stage = *stage % LAST_STAGE + 1;
        self.commit()
    }

    fn add_or_remove(&mut self) -> String {
        let feature = self.chance.choice(FEATURES).unwrap();
        if self.stages.remove(feature).is_none() {
            self.stages.insert(feature, self.chance.usize(1..=LAST_STAGE));
        }
        self.commit()
    }

    fn set_variable(&mut self) -> String {
        let (name, value): (_, Value) = match self.chance.u8(..3) {
            0 => ("size", self.chance.u32(3..1000).into()),
            1 => ("zones", json!([self.text(), self.text()])),
            _ => ("limits", json!({ "cpu": 0.5, "note": self.chance.bool().then(|| self.text()) })),
        };
        if self.inputs.vars.remove(name).is_none() || self.chance.bool() {
            self.inputs.vars.insert(name.into(), value);
        }
        json!(self.inputs.vars).to_string()
    }
}
