//! Lock files, `cloud` blocks and templates, as teams have them.
