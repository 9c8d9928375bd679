//! `porta presets`.

use clap::ArgMatches;
use porta_policy::Problem;
use porta_policy::source::{BUILT_IN, BuiltIn};

use crate::{Outcome, output};

pub fn presets(matches: &ArgMatches) -> Outcome {
    if let Some(name) = matches.get_one::<String>("name") {
        return output::print(named(name)?.text);
    }
    let width = BUILT_IN.iter().map(|preset| preset.name.len()).max().unwrap_or_default();
    let rows = BUILT_IN.iter().map(|preset| format!("{:width$}  {}\n", preset.name, preset.about()));
    output::print(&rows.collect::<String>())
}

pub fn named(name: &str) -> Result<&'static BuiltIn, Problem> {
    let names = BUILT_IN.iter().map(|preset| preset.name);
    BuiltIn::named(name).ok_or_else(|| Problem::new(format!("there is no preset `{name}`")).suggest(name, names))
}
