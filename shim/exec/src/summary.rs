//! What is said round a run, if there is anything to say. The report holds the same facts.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use porta_layout::Layout;
use porta_plan::{Gap, Limit, Printable};

use crate::report::{Denial, Held, Outcome, Report};
use crate::{Run, missing_grant, say};

/// Without `--why`.
const MAX_DENIALS_SHOWN: usize = 10;

pub fn accepted(gaps: &BTreeSet<Gap>) {
    gaps.iter().for_each(|gap| say(format_args!("accepted gap {gap}: {}", gap.consequence())));
}

pub fn print(run: &Run, layout: &Layout<'_>, report: &Report) {
    report.held.iter().for_each(held);
    if run.handoff.is_delegated {
        return;
    }
    let policy = &run.plan.policy;
    if let Some((limit, value)) = report.limit.and_then(|limit| policy.limits.get_key_value(&limit)) {
        let verb = if *limit == Limit::MaxProcs { "failed at" } else { "was ended by" };
        say(format_args!("the run {verb} its ceiling, --{} {value}", limit.name()));
    }
    denials(&report.denials, if policy.explains { usize::MAX } else { MAX_DENIALS_SHOWN });
    // Anywhere else, these were said as they came.
    let unreached = report.unreached.iter().take(MAX_DENIALS_SHOWN).filter(|_| io::stderr().is_terminal());
    unreached.for_each(|failure| say(format_args!("could not reach {}", Printable(failure))));
    if report.denied == Some(false) {
        say("the sandbox refused nothing");
    } else if !policy.explains && report.outcome == Outcome::Exited && report.exit_code != 0 {
        match missing_grant::after_failure(run, layout) {
            Some(hint) => say(hint),
            None if report.denials.is_empty() && io::stderr().is_terminal() => {
                say("if the sandbox is the cause, run again with --why")
            }
            None => {}
        }
    }
}

fn denials(denials: &[Denial], most: usize) {
    denials.iter().take(most).for_each(|denial| say(format_args!("refused to {denial}")));
    if denials.len() > most {
        say(format_args!("and {} more, which --why and --report list", denials.len() - most));
    }
}

fn held(Held { path, moved_to, remedy }: &Held) {
    let path = Printable(path);
    let Some(to) = moved_to else {
        return say(format_args!("COULD NOT HOLD {path}: it appeared during the run and is in effect. Read it now"));
    };
    let remedy = remedy.as_ref().map(|remedy| format!("; {remedy}")).unwrap_or_default();
    say(format_args!(
        "held {path} as {}: it appeared during the run. If it is yours, move it back{remedy}",
        Printable(to)
    ));
}
