//! The syntax of each kind of value, on `grammar/rules.pest`.

use pest::Parser;
use pest::iterators::Pairs;
use porta_plan::linux::NEWEST_ABI;
use porta_plan::{Gap, Limit, ProtectMode, ReadPolicy, StateFile, System, env_file};

use super::{BuiltIn, PresetName, Protected, Setting, Spelling};
use crate::Problem;

#[derive(pest_derive::Parser)]
#[grammar = "../../grammar/rules.pest"]
struct Grammar;

/// `PATH_MAX`, less the NUL.
const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;
/// What `execve` takes for one argument or variable, less the NUL.
pub(super) const MAX_VALUE_BYTES: usize = (128 << 10) - 1;

pub(super) type Parsed = Result<Option<Setting>, Problem>;

pub(super) struct Match<'a>(Pairs<'a, Rule>);

impl<'a> Match<'a> {
    pub fn of(
        rule: Rule,
        text: &'a str,
        max_bytes: usize,
        otherwise: impl FnOnce() -> Problem,
    ) -> Result<Self, Problem> {
        refuse_longer(text, max_bytes)?;
        Grammar::parse(rule, text).map(Self).map_err(|_| otherwise())
    }

    pub fn all(&self, rule: Rule) -> impl Iterator<Item = &'a str> {
        self.0.clone().flatten().filter(move |pair| pair.as_rule() == rule).map(|pair| pair.as_str())
    }

    pub fn get(&self, rule: Rule) -> Option<&'a str> {
        self.all(rule).next()
    }
}

fn refuse_longer(text: &str, max_bytes: usize) -> Result<(), Problem> {
    if text.len() > max_bytes {
        return Err(Problem::new(format!("this value is longer than the limit of {max_bytes} bytes")));
    }
    Ok(())
}

/// A path that a shell would have expanded names nothing here, and a rule on it would protect nothing.
fn refuse_unexpanded(text: &str) -> Result<(), Problem> {
    if ["$HOME", "${", "$PWD", "$PROJECT", "$XDG_"].iter().any(|variable| text.starts_with(variable)) {
        let help = "write `~/` for home or a relative path for the project; `./$NAME` is a name with a dollar sign";
        return Err(Problem::new("variables are not expanded in paths").help(help));
    }
    Ok(())
}

/// A literal, in which only a leading `~` means anything.
pub fn path(text: &str) -> Result<Spelling, Problem> {
    refuse_unexpanded(text)?;
    refuse_longer(text, MAX_PATH_BYTES)?;
    match text.strip_prefix('~') {
        _ if text.is_empty() || text.contains('\0') => Err(not_a_path()),
        None => Ok(Spelling::Plain(text.into())),
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            Ok(Spelling::UnderHome(rest.trim_start_matches('/').into()))
        }
        Some(_) => Err(Problem::new("only `~` and `~/` expand")
            .help("write the path in full, or `./~name` for a name with a tilde")),
    }
}

fn not_a_path() -> Problem {
    Problem::new("expected a path").help("a path cannot be empty or hold a NUL")
}

pub fn mount(text: &str) -> Parsed {
    let found = Match::of(Rule::mount, text, MAX_PATH_BYTES, not_a_path)?;
    let path = path(found.get(Rule::mounted).unwrap_or_default())?;
    Ok(Some(Setting::Mount { path, writable: found.get(Rule::read_only).is_none() }))
}

pub fn name(text: &str) -> Result<String, Problem> {
    refuse_unexpanded(text)?;
    let otherwise = || {
        Problem::new("expected a name that stays inside the mount")
            .help("leave out `.` and `..`; for anything outside a mount, write an absolute or `~/` path")
    };
    Match::of(Rule::name, text, MAX_PATH_BYTES, otherwise)?;
    Ok(text.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/"))
}

pub fn deny_name(text: &str) -> Parsed {
    let otherwise =
        || Problem::new("expected a file's name").help("use letters, digits, `.`, `_`, `-` and a final `*`");
    Match::of(Rule::file_name, text, MAX_NAME_BYTES, otherwise).map(|_| Some(Setting::DenyName(text.into())))
}

pub fn protected(text: &str) -> Result<Protected, Problem> {
    if text.starts_with(['/', '~']) { path(text).map(Protected::Path) } else { name(text).map(Protected::Name) }
}

pub fn preset(text: &str) -> Parsed {
    let name = match BuiltIn::named(text) {
        Some(preset) => PresetName::BuiltIn(preset),
        None if text == "none" => PresetName::None,
        None => PresetName::File(path(text)?),
    };
    Ok(Some(Setting::Preset(name)))
}

pub fn list(text: &str) -> Result<Vec<&str>, Problem> {
    let otherwise = || Problem::new("expected one value, or several with commas between");
    Ok(Match::of(Rule::list, text, MAX_VALUE_BYTES, otherwise)?.all(Rule::item).collect())
}

pub fn one_of<T: Copy>(what: &str, text: &str, choices: &[T], name: fn(T) -> &'static str) -> Result<T, Problem> {
    let found = choices.iter().copied().find(|&choice| name(choice) == text);
    found.ok_or_else(|| {
        Problem::new(format!("unknown {what} `{text}`")).suggest(text, choices.iter().copied().map(name))
    })
}

pub fn read_policy(text: &str) -> Parsed {
    Ok(Some(Setting::ReadPolicy(one_of("read policy", text, &ReadPolicy::ALL, ReadPolicy::name)?)))
}

pub fn protect_mode(text: &str) -> Parsed {
    Ok(Some(Setting::ProtectMode(one_of("protect mode", text, &ProtectMode::ALL, ProtectMode::name)?)))
}

pub fn gap(text: &str) -> Parsed {
    Ok(Some(Setting::AcceptGap(one_of("gap", text, &Gap::ALL, Gap::name)?)))
}

pub fn target(text: &str) -> Parsed {
    Ok(Some(Setting::Target(one_of("target", text, &System::ALL, System::name)?)))
}

pub fn quantity(text: &str, what: &str, range: std::ops::RangeInclusive<u64>) -> Result<u64, Problem> {
    let problem = || {
        Problem::new(format!("expected {what}")).help(format!(
            "write a whole number from {} to {}, with no unit",
            range.start(),
            range.end()
        ))
    };
    Match::of(Rule::quantity, text, MAX_PATH_BYTES, problem)?;
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(problem)
}

pub fn limit(limit: Limit, text: &str) -> Parsed {
    Ok(Some(Setting::Limit(
        limit,
        quantity(text, &format!("a number of {}", limit.unit()), 0..=u32::MAX.into())? as u32,
    )))
}

pub fn landlock_abi(text: &str) -> Parsed {
    let abi = quantity(text, "a Landlock ABI", 1..=u8::MAX.into())?;
    Ok(Some(Setting::LandlockAbi(abi.min(NEWEST_ABI.into()) as u8)))
}

pub fn port(text: &str) -> Result<u16, Problem> {
    quantity(text, "a port", 1..=u16::MAX.into()).map(|port| port as u16)
}

pub fn deny_unix(text: &str) -> Parsed {
    match regex_lite::Regex::new(text) {
        Ok(regex) => Ok(Some(Setting::DenyUnix(regex))),
        Err(error) => Err(Problem::new(format!("this is not a regular expression: {error}"))),
    }
}

pub fn variable(text: &str) -> Result<String, Problem> {
    if !env_file::is_variable_name(text) {
        let help = "a name has letters, digits, `_`, `.` and `-`, and starts with a letter or `_`";
        return Err(Problem::new("this is not a variable's name").help(help));
    }
    Ok(text.to_owned())
}

fn assignment(text: &str) -> Result<(String, Option<String>), Problem> {
    let otherwise = || Problem::new("expected KEY=VALUE, with no NUL");
    let found = Match::of(Rule::assignment, text, MAX_VALUE_BYTES, otherwise)?;
    Ok((variable(found.get(Rule::variable).unwrap_or_default())?, found.get(Rule::literal).map(str::to_owned)))
}

pub fn env(text: &str) -> Parsed {
    match assignment(text)? {
        (name, Some(value)) => Ok(Some(Setting::Env { name, value })),
        (name, None) => {
            Err(Problem::new("expected KEY=VALUE").help(format!("to pass your own, use `--env-pass {name}`")))
        }
    }
}

/// `KEY=DIR`, or `KEY=PREFIX{DIR}`.
pub fn state(text: &str) -> Parsed {
    let otherwise = || Problem::new("expected KEY=DIR").help("write `CACHE_DIR=cache`, or `OPTIONS=--cache={cache}`");
    let found = Match::of(Rule::state, text, MAX_PATH_BYTES, otherwise)?;
    Ok(Some(Setting::State {
        name: variable(found.get(Rule::variable).unwrap_or_default())?,
        prefix: found.get(Rule::prefix).unwrap_or_default().into(),
        path: state_path(found.get(Rule::in_state).unwrap_or_default())?,
    }))
}

fn state_path(text: &str) -> Result<String, Problem> {
    let problem =
        || Problem::new("expected a path inside the state directory").help("leave out `~`, `..` and a first `/`");
    name(text).ok().filter(|_| !text.starts_with('~')).ok_or_else(problem)
}

/// `DIR/NAME=VALUE`.
pub fn state_file(text: &str, content: fn(&str) -> Result<StateFile<Spelling>, Problem>) -> Parsed {
    let (place, value) = text.split_once('=').unwrap_or_default();
    let place = state_path(place)?;
    if !place.contains('/') {
        return Err(Problem::new("this must lie in a directory of the state").help("write `DIR/NAME`"));
    }
    Ok(Some(Setting::StateFile(place, content(value)?)))
}

/// It must read the same in a header, a URL and JSON.
pub fn prefix(text: &str) -> Result<String, Problem> {
    let otherwise = || Problem::new("expected a prefix").help("use letters, digits, `.`, `_` and `-`");
    Match::of(Rule::key_prefix, text, MAX_NAME_BYTES, otherwise).map(|_| text.into())
}

pub fn secret(text: &str) -> Parsed {
    assignment(text).map(|(name, value)| Some(Setting::Secret { name, value }))
}

pub fn argument(text: &str) -> Result<String, Problem> {
    if text.contains('\0') { Err(Problem::new("an argument cannot hold a NUL")) } else { Ok(text.to_owned()) }
}

pub fn program(text: &str) -> Result<String, Problem> {
    if text.is_empty() { Err(Problem::new("the command is empty")) } else { argument(text) }
}
