//! The names in the archive, and when each expires.
//!
//! A record is at `v1/KIND/NAMESPACE/OBJECT/TIME_DETAILS`, and an object at
//! `v1/objects/NAMESPACE/OBJECT`.

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use kube::ResourceExt;
use nigari_api::{Run, names::label_value};
use nigari_base::digest::sha256;

/// The directory of this version of the layout.
pub const ROOT: &str = "v1";
const TIME: &str = "%Y%m%dT%H%M%S%.6fZ";
const DELETED: &str = "deleted";

/// What a directory holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Versions of states, encrypted.
    States,
    /// Each object as it was last seen, encrypted.
    Objects,
    /// Finished Runs.
    Runs,
    /// Their logs, gzipped.
    Logs,
    /// Events.
    Events,
    /// Recordings of shells, encrypted.
    Recordings,
}

impl Kind {
    /// The directory for all, for one namespace, or for one object in it.
    pub fn directory(self, namespace: Option<&str>, object: Option<&str>) -> String {
        let kind = match self {
            Self::States => "states",
            Self::Objects => "objects",
            Self::Runs => "runs",
            Self::Logs => "logs",
            Self::Events => "events",
            Self::Recordings => "recordings",
        };
        let object = object.map(label_value);
        let parts = [Some(ROOT), Some(kind), namespace, object.as_deref()];
        Vec::from_iter(parts.into_iter().map_while(|it| it)).join("/")
    }

    /// The path of one of an object's records.
    pub fn record(self, namespace: &str, object: &str, at: Timestamp, details: &str) -> String {
        format!("{}/{}_{details}", self.directory(Some(namespace), Some(object)), at.strftime(TIME))
    }

    /// The path of a `Run`'s record, or of its log.
    pub fn of_run(self, run: &Run) -> String {
        let created = run.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let namespace = run.namespace().unwrap_or_default();
        self.record(&namespace, &run.spec.terraform, created, &label_value(&run.name_any()))
    }
}

/// A record's directory, time and details.
pub fn split(path: &str) -> Option<(&str, Timestamp, &str)> {
    let (directory, name) = path.rsplit_once('/')?;
    let (time, details) = name.split_once('_')?;
    Some((directory, Offset::UTC.to_timestamp(DateTime::strptime(TIME, time).ok()?).ok()?, details))
}

/// What the name of a state's version says.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    /// Its serial.
    pub serial: i64,
    /// How many resources it tracks.
    pub resources: i64,
    /// The start of the SHA-256 of its lineage, in hex.
    pub lineage: String,
}

impl Version {
    /// The version of the state with this lineage.
    pub fn new(lineage: &str, serial: i64, resources: i64) -> Self {
        Self { serial, resources, lineage: sha256(lineage.as_bytes())[..8].to_owned() }
    }

    /// Whether it is of the state with this lineage.
    pub fn has_lineage(&self, lineage: &str) -> bool {
        self.lineage == Self::new(lineage, 0, 0).lineage
    }

    /// The details of its name. `None` stands for the deletion of its object.
    pub fn details(version: Option<&Self>) -> String {
        version.map_or(DELETED.to_owned(), |it| {
            format!("{}_{}_{}", it.serial, it.resources, it.lineage)
        })
    }

    /// The reverse of [`Self::details`].
    pub fn parse(details: &str) -> Option<Self> {
        let [serial, resources, lineage] = Vec::from_iter(details.split('_'))[..] else {
            return None;
        };
        Some(Self {
            serial: serial.parse().ok()?,
            resources: resources.parse().ok()?,
            lineage: lineage.into(),
        })
    }
}

/// Those of the sorted `paths` of states that had ceased to be current at `limit`.
pub fn expired_states(paths: &[String], limit: Timestamp) -> Vec<&String> {
    let is_expired = |(index, path): &(usize, &String)| {
        let Some((directory, at, details)) = split(path) else { return false };
        let next = paths.get(index + 1).and_then(|it| split(it)).filter(|it| it.0 == directory);
        let ended = if details == DELETED { Some(at) } else { next.map(|it| it.1) };
        ended.is_some_and(|ended| ended < limit)
    };
    paths.iter().enumerate().filter(is_expired).map(|it| it.1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_expires_only_once_its_successor_or_its_objects_deletion_is_old() {
        let day = |day: i64| Timestamp::from_second(day * 86400).unwrap();
        let path = |object, at, is_deleted: bool| {
            let version = (!is_deleted).then(|| Version::new("l", at, 1));
            Kind::States.record("n", object, day(at), &Version::details(version.as_ref()))
        };
        let paths = [
            path("gone", 1, false),
            path("gone", 2, true),
            path("just-gone", 1, false),
            path("just-gone", 20, true),
            path("quiet", 1, false),
            path("quiet", 2, false),
            path("recent", 1, false),
            path("recent", 20, false),
        ];
        assert_eq!(expired_states(&paths, day(10)), [&paths[0], &paths[1], &paths[4]]);
        let (directory, at, details) = split(&paths[0]).unwrap();
        assert_eq!((directory, at), ("v1/states/n/gone", day(1)));
        assert_eq!(Version::parse(details), Some(Version::new("l", 1, 1)));
    }

    #[test]
    fn fuzzed_names_read_the_same_when_written_again() {
        nigari_testing::text(&["v1/states/n/o/20270328T090000.000001Z_12_3_0a1b2c3d"], |path| {
            let Some((_, at, details)) = split(path) else { return };
            let version = Version::parse(details);
            let again = Kind::States.record("n", "o", at, &Version::details(version.as_ref()));
            let (_, then, details) = split(&again).unwrap();
            assert_eq!(then.as_microsecond(), at.as_microsecond());
            assert_eq!(Version::parse(details), version);
        });
    }
}
