//! The caller's own words.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ArgMatches;
use porta_plan::Printable;
use porta_policy::Problem;

pub fn bare_words(matches: &ArgMatches) -> Vec<OsString> {
    matches.get_many("words").into_iter().flatten().cloned().collect()
}

pub fn after_dashes(matches: &ArgMatches) -> Vec<OsString> {
    matches.get_many("rest").into_iter().flatten().cloned().collect()
}

/// The first bare word, if any, and then everything after `--`.
pub fn command(matches: &ArgMatches) -> Result<Vec<OsString>, Problem> {
    let words = bare_words(matches);
    match words.get(1) {
        Some(extra) => Err(unexpected(extra)),
        None => Ok([words, after_dashes(matches)].concat()),
    }
}

pub fn unexpected(word: &OsString) -> Problem {
    Problem::new(format!("unexpected word `{}`", word.display())).help("the command's own arguments go after --")
}

/// `--report`, from a command line that did not parse.
pub fn report_path() -> Option<PathBuf> {
    let words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
    let separate = words.windows(2).find(|pair| pair[0] == "--report").map(|pair| PathBuf::from(&pair[1]));
    let attached = || words.iter().find_map(|word| word.to_str()?.strip_prefix("--report=").map(PathBuf::from));
    let is_a_run = words.get(1).is_some_and(|word| word == "run" || word == "up");
    separate.or_else(attached).filter(|path| is_a_run && !path.to_string_lossy().starts_with('-'))
}

/// The command line as it can be pasted, split before `--`. A secret's value is left to the environment.
pub fn split() -> (String, String) {
    let (mut before, mut after, mut is_secret) = (String::new(), String::new(), false);
    for word in std::env::args_os() {
        let word = word.to_string_lossy();
        let is_flags = after.is_empty() && word != "--";
        let shown = match word.strip_prefix("--secret=") {
            Some(secret) if is_flags => &word[.."--secret=".len() + secret.find('=').unwrap_or(secret.len())],
            _ if is_flags && is_secret => word.split('=').next().unwrap_or_default(),
            _ => &word,
        };
        is_secret = word == "--secret";
        let side = if is_flags { &mut before } else { &mut after };
        side.push(' ');
        side.push_str(&quote(shown));
    }
    (before.trim_start().to_owned(), after)
}

fn quote(word: &str) -> String {
    if word.chars().all(Printable::is_visible) {
        return shlex::try_quote(word).unwrap_or_default().into_owned();
    }
    format!("$'{}'", word.as_bytes().escape_ascii())
}
