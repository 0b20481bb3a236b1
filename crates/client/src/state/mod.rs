//! A state's versions, and the difference between two.

mod diff;
mod versions;

pub use diff::{Difference, Kind, differences};
use nigari_api::Reason;
use nigari_kube_ext::problem::Problem;
pub use versions::{CURRENT, Listing, Version, Versions, secret_of};

fn unreadable(why: impl Into<String>) -> Problem {
    Problem::permanent(Reason::StateUnreadable, why)
}
