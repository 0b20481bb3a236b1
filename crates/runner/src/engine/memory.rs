//! Whether the memory limit of the runner's container has killed one of its processes.

use std::{fs, path::Path};

use nigari_api::terraform::memory_advice;

/// For cgroup v2 and v1: the file with the limit, and the one that counts kills.
const FILES: [[&str; 2]; 2] = [
    ["memory.max", "memory.events"],
    ["memory/memory.limit_in_bytes", "memory/memory.oom_control"],
];
/// Version 1 writes no limit as a number near `i64::MAX`.
const UNLIMITED: u64 = 1 << 60;

pub(super) struct Memory {
    limit: u64,
    kills: Option<u64>,
}

impl Memory {
    /// `None` if the container has no limit, or shows none.
    pub fn now() -> Option<Self> {
        Self::at(Path::new("/sys/fs/cgroup"))
    }

    fn at(root: &Path) -> Option<Self> {
        let read = |name| fs::read_to_string(root.join(name)).ok();
        FILES.into_iter().find_map(|[limit, events]| {
            let limit = read(limit)?.trim().parse().ok().filter(|it| *it < UNLIMITED)?;
            let count = |line: &str| line.strip_prefix("oom_kill ")?.parse().ok();
            Some(Self { limit, kills: read(events).and_then(|it| it.lines().find_map(count)) })
        })
    }

    /// What to say of a command that began at `self`, and has failed at `later`. The victim may be a
    /// provider, in which case the engine itself was not killed.
    pub fn blame(&self, later: &Self, was_killed: bool) -> Option<String> {
        let verdict = match later.kills {
            Some(_) if later.kills > self.kills => "ran",
            None if was_killed => "may have run",
            _ => return None,
        };
        let limit = format!("{}Mi", later.limit >> 20);
        Some(format!("the runner {verdict} out of memory. {}", memory_advice(Some(&limit))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(files: [&str; 2], texts: [&str; 2]) -> Option<Memory> {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("memory")).unwrap();
        for (name, text) in files.into_iter().zip(texts) {
            fs::write(root.path().join(name), text).unwrap();
        }
        Memory::at(root.path())
    }

    #[test]
    fn a_kill_during_the_command_names_the_limit_and_its_field() {
        for files in FILES {
            let with = |events| memory(files, ["67108864\n", events]).unwrap();
            let before = with("oom_kill_disable 0\noom_kill 1\n");
            let said = before.blame(&with("oom_kill 2\n"), false).unwrap();
            assert!(said.starts_with("the runner ran out of memory. Its limit is 64Mi"), "{said}");
            assert!(said.contains("runnerPodTemplate.spec.resources.limits.memory"), "{said}");
            assert_eq!(before.blame(&before, true), None);
            assert!(with("").blame(&with(""), true).unwrap().contains("may have run out"));
        }
        assert!(memory(FILES[0], ["max\n", "oom_kill 1\n"]).is_none());
        assert!(memory(FILES[1], ["9223372036854771712\n", "oom_kill 1\n"]).is_none());
    }
}
