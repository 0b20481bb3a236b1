//! Describing a resource's attributes and blocks.

use serde_json::Value;

pub use super::wire::Block;
use super::{
    value::{UNKNOWN, items},
    wire::{Attribute, NestedBlock},
};

pub const STRING: &str = r#""string""#;
pub const NUMBER: &str = r#""number""#;
pub const BOOL: &str = r#""bool""#;
pub const STRINGS: &str = r#"["list","string"]"#;
pub const MAP: &str = r#"["map","string"]"#;

const SINGLE: i32 = 1;
const LIST: i32 = 2;

/// Who sets an attribute.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Required,
    Optional,
    /// Optional, and computed if the user leaves it out.
    Defaulted,
    Computed,
    /// Computed, and hidden from plans.
    Secret,
}

impl Block {
    /// Adds attributes of one type. `names` are separated by spaces.
    pub fn with(mut self, usage: Use, kind: &str, names: &str) -> Self {
        self.attributes.extend(names.split_whitespace().map(|name| Attribute {
            name: name.to_owned(),
            r#type: kind.into(),
            required: usage == Use::Required,
            optional: matches!(usage, Use::Optional | Use::Defaulted),
            computed: matches!(usage, Use::Defaulted | Use::Computed | Use::Secret),
            sensitive: usage == Use::Secret,
        }));
        self
    }

    /// Adds a block that may be written `most` times, or with zero any number of times.
    pub fn list(self, name: &str, most: i64, block: Self) -> Self {
        self.nest(name, LIST, most, block)
    }

    pub fn single(self, name: &str, block: Self) -> Self {
        self.nest(name, SINGLE, 0, block)
    }

    fn nest(mut self, name: &str, nesting: i32, max_items: i64, block: Self) -> Self {
        self.blocks.push(NestedBlock {
            name: name.to_owned(),
            block: Some(block),
            nesting,
            max_items,
        });
        self
    }

    /// `value` with exactly this block's fields, as OpenTofu requires. State from an earlier
    /// release or from tehcyx/kind has fewer.
    pub(super) fn conform(&self, value: &Value) -> Value {
        if !value.is_object() {
            return value.clone();
        }
        let attributes =
            self.attributes.iter().map(|it| (it.name.clone(), value[&it.name].clone()));
        let blocks =
            self.blocks.iter().filter_map(|NestedBlock { name, block, nesting, .. }| {
                let (block, given) = (block.as_ref()?, &value[name]);
                let conformed = match *nesting == SINGLE || given == UNKNOWN {
                    true => block.conform(given),
                    false => items(given).iter().map(|item| block.conform(item)).collect(),
                };
                Some((name.clone(), conformed))
            });
        Value::Object(attributes.chain(blocks).collect())
    }

    /// Marks each null computed attribute as unknown until apply.
    pub(super) fn leave_open(&self, value: &mut Value) {
        for attribute in self.attributes.iter().filter(|attribute| attribute.computed) {
            if let Some(slot) = value.get_mut(&attribute.name).filter(|slot| slot.is_null()) {
                *slot = UNKNOWN.into();
            }
        }
    }
}
