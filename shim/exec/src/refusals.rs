//! What a run was refused, and what it could not reach. The command chooses both, so both are bounded.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::report::{Denial, Report};

/// Of each kind of access, so that a flood of one cannot hide another.
const MAX_OF_A_KIND: usize = 1000;

#[derive(Serialize, Deserialize)]
pub enum Note {
    Denied(Denial),
    Unreached(String),
}

#[derive(Default)]
pub struct Refusals {
    connections: BTreeSet<Denial>,
    files: BTreeSet<Denial>,
    unreached: BTreeSet<String>,
}

impl Refusals {
    pub fn note(&mut self, note: Note) {
        fn add<T: Ord>(set: &mut BTreeSet<T>, item: T) {
            set.extend((set.len() < MAX_OF_A_KIND).then_some(item));
        }
        match note {
            Note::Denied(denial) if matches!(&*denial.access, "read" | "write") => add(&mut self.files, denial),
            Note::Denied(denial) => add(&mut self.connections, denial),
            Note::Unreached(failure) => add(&mut self.unreached, failure),
        }
    }

    /// `is_whole` if every refusal would have been noted.
    pub fn put_in(self, report: &mut Report, is_whole: bool) {
        report.denials = self.connections.into_iter().chain(self.files).collect();
        report.denied = Some(!report.denials.is_empty()).filter(|&denied| denied || is_whole);
        report.unreached = Vec::from_iter(self.unreached);
    }
}
