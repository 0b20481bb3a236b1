//! What the person who approves a plan is shown, and what guards see of it.
