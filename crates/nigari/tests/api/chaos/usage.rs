//! What the managers hold at one moment: in memory, on disk, and in the cluster.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use serde_json::Value;
use tokio::time::interval;

use super::{replicas::Manager, site::Site};

/// Nearly always, some run has dozens of files. So the disk is watched for a moment when none has.
const DISK_LOOKS: usize = 100;
const DISK_PAUSE: Duration = Duration::from_millis(200);

/// Each figure by its name, which ends in `bytes` unless it is a count.
pub type Sample = BTreeMap<String, u64>;

pub struct Meter<'a> {
    site: &'a Site,
    /// Every kind that the API server stores, but for Events, which it expires itself after an hour.
    kinds: String,
}

fn add(sample: &mut Sample, name: &str, amount: u64) {
    *sample.entry(name.to_owned()).or_default() += amount;
}

fn number_after(text: &str, start: &str) -> u64 {
    let line = text.lines().find_map(|line| line.strip_prefix(start)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

async fn add_process(sample: &mut Sample, manager: &Manager) {
    let status = fs::read_to_string(format!("/proc/{}/status", manager.pid.as_raw_pid())).unwrap();
    // The rest of what is resident is the program's own file.
    add(sample, "resident bytes", number_after(&status, "RssAnon:") << 10);
    add(sample, "threads", number_after(&status, "Threads:"));
    add(sample, "open files", manager.files().len() as u64);
    let log = manager.log();
    let announcement = log.lines().find(|line| line.contains("\"serving metrics\"")).unwrap();
    let announcement: Value = serde_json::from_str(announcement).unwrap();
    let url = format!("http://{}/metrics", announcement["address"].as_str().unwrap());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let metrics = client.get(url).send().await.unwrap().text().await.unwrap();
    add(sample, "tasks", number_after(&metrics, "nigari_tasks "));
    add(sample, "metric series", metrics.lines().count() as u64);
}

fn add_directory(sample: &mut Sample, dir: &Path) {
    // Files come and go meanwhile.
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let Ok(metadata) = entry.metadata() else { continue };
        add(sample, "files on disk", 1);
        match metadata.is_dir() {
            true => add_directory(sample, &entry.path()),
            false => add(sample, "disk bytes", metadata.len()),
        }
    }
}

impl<'a> Meter<'a> {
    pub async fn new(site: &'a Site) -> Self {
        let kinds = site.admin.kubectl("api-resources --verbs=list,delete -o name").await;
        // Definitions do not change, and would be most of what there is to read.
        let is_wanted =
            |it: &&str| !it.starts_with("events") && !it.starts_with("customresourcedef");
        Self { site, kinds: Vec::from_iter(kinds.lines().filter(is_wanted)).join(",") }
    }

    async fn emptiest_disk(&self) -> Sample {
        let (mut looks, mut ticks) = (vec![Sample::new(); DISK_LOOKS], interval(DISK_PAUSE));
        for look in &mut looks {
            ticks.tick().await;
            for dir in ["data", "tmp"] {
                add_directory(look, &self.site.system.scratch.path(dir));
            }
        }
        looks.into_iter().min_by_key(|it| it["files on disk"]).unwrap()
    }

    pub async fn read(&self, managers: &[Manager]) -> Sample {
        let mut sample = self.emptiest_disk().await;
        for manager in managers {
            add_process(&mut sample, manager).await;
        }
        let listing = format!("get {} -A -o json --show-managed-fields", self.kinds);
        let stored: Value = serde_json::from_str(&self.site.admin.kubectl(&listing).await).unwrap();
        for object in stored["items"].as_array().unwrap() {
            add(&mut sample, "stored bytes", object.to_string().len() as u64);
            add(&mut sample, &format!("stored {}", object["kind"].as_str().unwrap()), 1);
        }
        sample
    }
}
