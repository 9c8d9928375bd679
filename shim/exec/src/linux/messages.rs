//! What the supervisor and init say to each other.

use serde::{Deserialize, Serialize};

use crate::report::Report;

/// From the supervisor: a signal for the command.
#[derive(Serialize, Deserialize)]
pub struct Forward {
    pub signal: i32,
    /// It was sent to the caller's whole process group.
    pub to_group: bool,
}

/// From init.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Unavailable(String),
    /// The command has lived long enough for upkeep to be worth its cost.
    Settled,
    Stopped(i32),
    Continued,
    /// The terminal sent this to the sandbox's process group.
    Keyboard(i32),
    Ended(Report),
}
