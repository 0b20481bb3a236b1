//! The guards that apply to an object, and their findings.

use nigari_api::{Reason, guard::Finding};
use nigari_base::digest::sha256;
use nigari_guard::{Calendar, Layer};
use nigari_kube_ext::problem::Problem;
use serde_json::json;

/// All the guards that apply to one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BoundGuards {
    /// With their windows removed, so that changing a window does not invalidate a plan.
    pub layers: Vec<Layer>,
    /// The digest of `layers`. `None` if that is empty.
    pub digest: Option<String>,
    pub calendar: Calendar,
}

/// The findings on a plan, and the digest of the guards that made them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Verdict {
    pub guard: Option<String>,
    pub findings: Vec<Finding>,
}

impl BoundGuards {
    pub fn of(mut layers: Vec<Layer>) -> Result<Self, Problem> {
        let calendar =
            Calendar::of(&layers).map_err(|why| Problem::permanent(Reason::InvalidGuard, why))?;
        layers.retain(Layer::judges_plans);
        layers.iter_mut().for_each(|layer| layer.guard.windows = None);
        let digest = (!layers.is_empty()).then(|| sha256(json!(layers).to_string().as_bytes()));
        Ok(Self { layers, digest, calendar })
    }
}
