//! Access that is asked for, the record of a shell, and the end of a login.

mod access;
mod break_glass;
mod logouts;
