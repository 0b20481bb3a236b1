//! Variables and override files count as they do for the bare engine.
