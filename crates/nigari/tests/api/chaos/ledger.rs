//! The module, and its own record of what it did.

use std::{collections::HashMap, fs::File, io::Write};

use crate::world::Scratch;

/// Each plan has a stamp of its own, and each create names its runner, whose id is the group's.
pub const MODULE: &str = r#"
variable "name" {}
variable "text" { default = "0" }

locals {
  wanted      = "${var.name}/${var.text}/${file("version")}"
  find_runner = "read -r _ _ _ _ runner _ </proc/$$/stat"
}

resource "terraform_data" "thing" {
  input            = "${local.wanted}@${plantimestamp()}"
  triggers_replace = local.wanted
  lifecycle { ignore_changes = [input] }

  provisioner "local-exec" {
    command = "${local.find_runner}; echo create ${self.input} ${self.id} $runner >>$SCRATCH/ledger"
  }
  provisioner "local-exec" {
    when    = destroy
    command = "echo destroy ${self.input} ${self.id} 0 >>$SCRATCH/ledger"
  }
}

resource "terraform_data" "ballast" {
  triggers_replace = file("noise")
}

resource "terraform_data" "slow" {
  input            = "${terraform_data.thing.output} ${terraform_data.thing.id}"
  triggers_replace = terraform_data.thing.id

  provisioner "local-exec" {
    command = <<-END
      ${local.find_runner}; echo linger ${self.input} $runner >>$SCRATCH/ledger
      grep -q -e --unused /proc/$runner/cmdline && echo >>$SCRATCH/pooled
      sleep 0.7
    END
  }
}
"#;

/// One line of the ledger.
#[derive(Debug)]
pub struct Deed {
    pub verb: String,
    /// `OBJECT/TEXT/VERSION@TIME`.
    pub stamp: String,
    pub id: String,
    pub runner: i32,
}

impl Deed {
    pub fn read(line: &str) -> Self {
        let [verb, stamp, id, runner] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{line}")
        };
        Self {
            verb: verb.into(),
            stamp: stamp.into(),
            id: id.into(),
            runner: runner.parse().unwrap(),
        }
    }

    pub fn object(&self) -> &str {
        self.stamp.split('/').next().unwrap()
    }

    /// The number of the commit that was applied.
    pub fn version(&self) -> u32 {
        self.stamp.split(['/', '@']).nth(2).unwrap().parse().unwrap()
    }
}

pub fn deeds(scratch: &Scratch) -> Vec<Deed> {
    scratch.ledger().iter().map(|line| Deed::read(line)).collect()
}

/// How many applies had a runner from a pool.
pub fn pooled(scratch: &Scratch) -> usize {
    scratch.read("pooled").len()
}

/// Deletes a thing by hand.
pub fn remove(scratch: &Scratch, thing: &Deed) {
    let mut ledger = File::options().append(true).open(scratch.path("ledger")).unwrap();
    ledger.write_all(format!("remove {} {} 0\n", thing.stamp, thing.id).as_bytes()).unwrap();
}

/// Each object's thing. Panics if one ever had two.
pub fn existing(deeds: &[Deed]) -> HashMap<&str, &Deed> {
    let mut things = HashMap::<_, &Deed>::new();
    for deed in deeds {
        match &*deed.verb {
            "create" => {
                let earlier = things.insert(deed.object(), deed);
                assert!(earlier.is_none(), "built twice: {earlier:?} and {deed:?}");
            }
            "destroy" | "remove" => things.retain(|_, thing| thing.id != deed.id),
            _ => {}
        }
    }
    things
}

/// The stamp that a plan's text would give the thing.
pub fn stamps_in(plan: &str) -> impl Iterator<Item = &str> {
    // The new value is the only stamp that is not followed by an arrow.
    let inputs = plan.lines().filter(|line| line.contains(" input "));
    let new_values = inputs.filter_map(|line| line.trim_end().strip_suffix('"'));
    new_values.filter_map(|line| line.rsplit('"').next()).filter(|it| !it.contains(' '))
}
