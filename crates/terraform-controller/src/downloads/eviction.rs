//! Which cached downloads to delete.
//!
//! A file counts in full toward each namespace that has used it. Past the budget, the namespace
//! that counts most gives up its oldest file, which goes once no other namespace has it. So one that
//! stays within an equal share of the budget loses nothing.

use std::collections::{BTreeMap, HashMap};

/// The cached files that namespaces have used, by name.
#[derive(Default)]
pub(super) struct Users {
    files: HashMap<String, Used>,
    clock: u64,
}

#[derive(Default)]
struct Used {
    bytes: u64,
    /// When each namespace last used it.
    by: HashMap<String, u64>,
}

impl Users {
    pub fn note(&mut self, file: &str, bytes: u64, namespace: &str) {
        self.clock += 1;
        let used = self.files.entry(file.to_owned()).or_default();
        used.bytes = bytes;
        used.by.insert(namespace.to_owned(), self.clock);
    }

    pub fn usage(&self) -> BTreeMap<String, u64> {
        let mut usage = BTreeMap::new();
        for used in self.files.values() {
            used.by.keys().for_each(|it| *usage.entry(it.clone()).or_default() += used.bytes);
        }
        usage
    }

    /// The names of the files to delete. `present` has each file's name and size, oldest first.
    /// Those that nobody has used since the manager started go first.
    pub fn evict(&mut self, present: &[(String, u64)], budget: u64) -> Vec<String> {
        let sizes: HashMap<&str, u64> =
            present.iter().map(|(name, size)| (&**name, *size)).collect();
        // A file that could never fit must not push the others out first.
        self.files.retain(|name, used| sizes.contains_key(&**name) && used.bytes <= budget);
        let (mut total, mut evicted) = (sizes.values().sum::<u64>(), Vec::new());
        let mut unused =
            Vec::from_iter(present.iter().filter(|it| !self.files.contains_key(&it.0)));
        unused.sort_by_key(|(_, size)| *size <= budget);
        let mut unused = unused.into_iter().map(|(name, _)| name.clone());
        while total > budget
            && let Some(name) = unused.next().or_else(|| self.give_up_one())
        {
            total -= sizes[&*name];
            evicted.push(name);
        }
        evicted
    }

    /// Takes files from the largest users until one has no user left, and returns its name.
    fn give_up_one(&mut self) -> Option<String> {
        loop {
            let (largest, _) = self.usage().into_iter().max_by_key(|(_, bytes)| *bytes)?;
            let own = self.files.iter_mut().filter(|(_, used)| used.by.contains_key(&largest));
            let (name, used) = own.min_by_key(|(_, used)| used.by[&largest])?;
            used.by.remove(&largest);
            if used.by.is_empty() {
                let name = name.clone();
                return self.files.remove(&name).map(|_| name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_that_fills_the_cache_loses_its_own_oldest_files_and_no_shared_one() {
        let mut users = Users::default();
        let uses = [
            ("shared", "busy"),
            ("shared", "quiet"),
            ("own", "quiet"),
            ("a", "busy"),
            ("b", "busy"),
            ("c", "busy"),
            ("a", "busy"),
        ];
        uses.iter().for_each(|(file, namespace)| users.note(file, 10, namespace));
        users.note("huge", 50, "quiet");
        let mut present =
            Vec::from_iter(["old", "shared", "own", "a", "b", "c"].map(|it| (it.to_owned(), 10)));
        present.push(("huge".to_owned(), 50));
        assert_eq!(users.evict(&present, 40), ["huge", "old", "b"]);
    }
}
