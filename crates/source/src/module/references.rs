//! What each of a module's expressions refers to.

/// The references in one module's files.
pub struct References;
