//! What is said before and after a run, on any platform.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use porta_layout::Layout;
use porta_plan::Gap;

use crate::report::{Outcome, Report};
use crate::{Run, missing_grant, say};

pub fn accepted(gaps: &BTreeSet<Gap>) {
    gaps.iter().for_each(|gap| say(format_args!("accepted gap {gap}: {}", gap.consequence())));
}

pub fn after_run(run: &Run, layout: &Layout<'_>, report: &Report) {
    match report.denied {
        _ if run.handoff.is_delegated => {}
        Some(true) => report.denials.iter().for_each(|denial| say(format_args!("refused to {denial}"))),
        Some(false) => say("the sandbox refused nothing"),
        None if report.outcome != Outcome::Exited || report.exit_code == 0 => {}
        None => match missing_grant::after_failure(run, layout) {
            Some(hint) => say(hint),
            None if io::stderr().is_terminal() => say("if the sandbox is the cause, run again with --why"),
            None => {}
        },
    }
}
