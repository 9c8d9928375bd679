//! The text of a plan, as porta.plan and the trust store hold it.
#![no_main]

use porta_fuzz::{corpus, project};
use porta_plan::Roots;
use porta_policy::diff::{self, Side};
use porta_policy::{Target, text};

libfuzzer_sys::fuzz_target!(init: corpus::begin(first_inputs), |input: &[u8]| str::from_utf8(input).into_iter().for_each(check));

fn first_inputs() -> Vec<Vec<u8>> {
    let compiled = Vec::from_iter(project::examples().iter().filter_map(|example| project::compile(example).ok()));
    let policies = Vec::from_iter(compiled.iter().map(|one| text::head_and_policy(&one.policy, one.target)));
    // Short inputs run faster, and each mutation is likelier to matter.
    let lines = policies.iter().flat_map(|policy| policy.lines().skip(5));
    let head = format!("{}{}\n[policy]\nnetwork proxy", text::parse::FIRST_WORD, text::VERSION);
    let short = Vec::from_iter(std::collections::BTreeSet::from_iter(lines.map(|line| format!("{head}\n{line}\n"))));
    [policies, short, vec![text::plan(&compiled[0].plan())]].concat().into_iter().map(String::into_bytes).collect()
}

fn check(input: &str) {
    let side = match text::parse::side("porta.plan", input) {
        Ok(side) => side,
        Err(problem) => return project::assert_printable(&problem.render(false)),
    };
    let printed = text::head_and_policy(&side.policy, Target::PORTABLE);
    project::assert_printable(&printed);
    // Git may check it out with other line endings.
    let printed = if input.len().is_multiple_of(2) { printed } else { printed.replace('\n', "\r\n") };
    let again = text::parse::side("porta.plan", &printed).unwrap_or_else(|problem| panic!("{problem}\n{printed}"));
    assert_eq!(again.policy, side.policy, "{printed}");

    // Comparing is slow, so it is left to a few inputs.
    if input.len().is_multiple_of(8) {
        let roots = Roots::new("/p".as_ref(), "/h".as_ref());
        let nothing = Side::default();
        for change in [diff::side_gains(&nothing, &side, &roots), diff::side_gains(&side, &nothing, &roots)].concat() {
            project::assert_printable(&change.ability);
        }
    }
}
