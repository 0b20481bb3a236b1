//! Which replica holds which parts, and how that changes. Nothing here has a client or a clock.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::Parts;

/// The Lease's holder while replicas share it. It ends with the version of the table's format, so
/// replicas with different versions exclude each other as two leaders do.
pub(crate) const GROUP: &str = "nigari-shards-v1";
const ANNOTATION: &str = "nigari.dev/shards";

/// The replicas, by their identities. No part is in two rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table(pub(super) BTreeMap<String, Row>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Row {
    /// The parts that the replica may be acting on.
    pub parts: Parts,
    /// Grows with each of its renewals.
    pub renewals: u64,
    /// How long `renewals` must stay unchanged before another replica removes the row.
    pub seconds: u32,
}

impl Table {
    /// `None` if the Lease has none that can be read.
    pub fn of(lease: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(lease.annotations.as_ref()?.get(ANNOTATION)?).ok()
    }

    pub fn write_to(&self, lease: &mut ObjectMeta) {
        let text = serde_json::json!(self).to_string();
        lease.annotations.get_or_insert_default().insert(ANNOTATION.to_owned(), text);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The parts that `replica` should serve next. It keeps what it serves, up to an equal share,
    /// and fills that share from the parts that nobody holds. `stopping` are those that it has
    /// given up and may still be acting on, which it does not take back.
    pub(super) fn parts_for(&self, replica: &str, serving: Parts, stopping: Parts) -> Parts {
        let others = || self.0.iter().filter(|(name, _)| *name != replica);
        let (total, replicas) = (Parts::ALL.count(), others().count() as u32 + 1);
        let rank = others().filter(|(name, _)| name.as_str() < replica).count() as u32;
        let share = total / replicas + u32::from(rank < total % replicas);
        let free = others().fold(Parts::ALL - serving - stopping, |free, (_, it)| free - it.parts);
        let kept = serving.first(share);
        kept | free.first(share - kept.count())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(from: u32, to: u32) -> Parts {
        Parts::ALL.first(to) - Parts::ALL.first(from)
    }

    fn table(rows: &[(&str, Parts)]) -> Table {
        let row = |(name, parts): &(&str, Parts)| {
            (name.to_string(), Row { parts: *parts, renewals: 1, seconds: 35 })
        };
        Table(rows.iter().map(row).collect())
    }

    #[test]
    fn a_replica_keeps_an_equal_share_and_takes_only_what_nobody_holds() {
        let (none, all, low, high) = (Parts::NONE, Parts::ALL, span(0, 64), span(64, 128));
        for (case, others, serving, stopping, wanted) in [
            ("alone", vec![], none, none, all),
            ("joining", vec![("a", all)], none, none, none),
            ("joined by another", vec![("a", none)], all, none, low),
            ("given a half", vec![("a", low)], none, none, high),
            ("settled", vec![("a", low)], high, none, high),
            ("left alone", vec![], high, none, all),
            ("left alone while stopping", vec![], low, high, low),
            ("second of three", vec![("a", low), ("c", none)], high, none, span(64, 107)),
            ("last of three", vec![("a", low), ("aa", none)], high, none, span(64, 106)),
        ] {
            assert_eq!(table(&others).parts_for("b", serving, stopping), wanted, "{case}");
        }
    }

    #[test]
    fn as_replicas_come_and_go_each_part_has_one_holder_and_few_parts_move() {
        let mut table = Table::default();
        let joins = (0..130).map(|number| (number, true));
        for (number, is_joining) in joins.chain((0..129).map(|number| (number, false))) {
            let (before, name) = (table.clone(), format!("replica-{number}"));
            match is_joining {
                true => table.0.insert(name, Row { parts: Parts::NONE, renewals: 1, seconds: 35 }),
                false => table.0.remove(&name),
            };
            // One round gives parts up, and the next takes them.
            for name in table.clone().0.keys().cycle().take(2 * table.0.len()) {
                let parts = table.parts_for(name, table.0[name].parts, Parts::NONE);
                table.0.get_mut(name).unwrap().parts = parts;
            }
            let (rows, replicas) = (table.0.values(), table.0.len() as u32);
            assert_eq!(rows.clone().fold(Parts::NONE, |all, it| all | it.parts), Parts::ALL);
            assert_eq!(rows.clone().map(|it| it.parts.count()).sum::<u32>(), 128);
            assert!(rows.clone().all(|it| it.parts.count() <= 128u32.div_ceil(replicas)));
            let gained = table.0.iter().map(|(name, row)| {
                (row.parts - before.0.get(name).map_or(Parts::NONE, |it| it.parts)).count()
            });
            assert!(gained.sum::<u32>() <= 2 * 128u32.div_ceil(replicas), "{replicas} replicas");
        }
    }

    #[test]
    fn version_one_is_read_and_written_unchanged() {
        let text =
            r#"{"a":{"parts":"0000000000000000ffffffffffffffff","renewals":1,"seconds":35}}"#;
        let annotations = Some([(ANNOTATION.to_owned(), text.to_owned())].into());
        let (stored, mut written) =
            (ObjectMeta { annotations, ..ObjectMeta::default() }, ObjectMeta::default());
        assert_eq!(Table::of(&stored), Some(table(&[("a", span(0, 64))])));
        table(&[("a", span(0, 64))]).write_to(&mut written);
        assert_eq!(written, stored);
    }
}
