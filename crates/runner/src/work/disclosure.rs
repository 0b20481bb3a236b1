//! Which of a plan's values may be shown, besides what the engine marks as sensitive.

use super::{Redactor, marked_values};

pub(super) struct Disclosure {
    redactor: Redactor,
}

impl Disclosure {
    /// `redactor` learns the plan's sensitive values.
    pub fn of(plan: &[u8], redactor: &mut Redactor) -> Self {
        // A provider may copy a sensitive value into an attribute that carries no mark.
        redactor.learn(marked_values(plan));
        Self { redactor: redactor.clone() }
    }

    /// For tests of what is drawn from a plan: hides whatever holds one of `secrets`.
    #[cfg(test)]
    pub fn hiding(plan: &[u8], secrets: &[&str]) -> Self {
        Self::of(plan, &mut Redactor::new(secrets.iter().map(|it| (*it).to_owned())))
    }

    /// Whether `leaf`, a string's text or a number's digits, may be shown where it stands: under
    /// the top-level `attribute` of `address`. An output is `output.NAME`, with no attribute.
    pub fn shows(&self, _address: &str, _attribute: &str, leaf: &str) -> bool {
        self.redactor.redact(leaf) == leaf
    }

    /// An address, an attribute's path or a remark, as it may be shown.
    pub fn label(&self, text: &str) -> String {
        self.redactor.redact(text)
    }
}
