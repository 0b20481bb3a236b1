//! The guards that bind an object, and what they find.

use nigari_api::{Reason, guard::Finding};
use nigari_base::digest::sha256;
use nigari_guard::{Calendar, Layer};
use nigari_kube_ext::problem::Problem;
use serde_json::json;

/// All that binds one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BoundGuards {
    /// Without windows, whose change is no reason to judge a plan again.
    pub layers: Vec<Layer>,
    /// Of those layers, if there are any.
    pub digest: Option<String>,
    pub calendar: Calendar,
}

/// What the layers with this digest have found.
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
