//! What one namespace can and cannot do to the manager, and to another namespace.

mod neighbours;
mod reach;
mod slots;
