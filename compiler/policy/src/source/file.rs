//! porta.toml and presets. The tree is walked against the table of keys, so every fault is found in one pass.

use std::ops::Range;
use std::path::Path;

use porta_plan::Platform;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Entry, KEYS, Key, Kind, Origin, Setting, Shape, WasmSetting, values};
use crate::problem::nearest;
use crate::{Host, MAX_FILE_BYTES, Problem, Problems};

/// Reads the porta.toml at the absolute `path`, which messages call `name`.
pub fn read_project_file(path: &Path, name: &Path, host: &dyn Host, problems: &mut Problems) -> Vec<Entry> {
    read_file(Kind::Project, path, name, host, problems).unwrap_or_else(|problem| {
        let above = path.ancestors().skip(2).find(|directory| host.locate(&directory.join(name)).exists);
        problems.push(match above {
            _ if name != "porta.toml" || host.locate(path).exists => problem,
            Some(directory) => problem.help(format!("there is one in {}; run porta there", directory.display())),
            None => problem.help("`porta init` writes a porta.toml"),
        });
        Vec::new()
    })
}

pub(super) fn read_file(
    kind: Kind,
    path: &Path,
    name: &Path,
    host: &dyn Host,
    problems: &mut Problems,
) -> Result<Vec<Entry>, Problem> {
    let name = name.display().to_string();
    let text = host.read(path, MAX_FILE_BYTES).map_err(|error| Problem::new(format!("cannot read {name}: {error}")))?;
    let directory = host.locate(path.parent().unwrap_or(path)).path;
    let (mut entries, origin) = read_text(kind, name, &text, &directory, problems);
    entries.extend((kind == Kind::Project).then(|| Entry { setting: Setting::Source(path.to_owned()), origin }));
    Ok(entries)
}

pub(super) fn read_text(
    kind: Kind,
    name: String,
    text: &str,
    directory: &Path,
    problems: &mut Problems,
) -> (Vec<Entry>, Origin) {
    let text = text.trim_start_matches('\u{feff}');
    let (table, errors) = DeTable::parse_recoverable(text);
    let table = table.get_ref();
    let file = Origin::of_file(kind, name, text, directory);
    let mut walk = Walk { file: &file, entries: Vec::new(), problems };
    if let Some(error) = errors.iter().min_by_key(|error| error.span().map(|span| span.start)) {
        // What follows the first fault is mostly its echo.
        walk.fault(error.span().unwrap_or_default(), Problem::new(format!("this is not TOML: {}", error.message())));
    } else if table.is_empty() {
        let help = "a policy file must say something; `porta init` writes one to start from";
        walk.fault(0..0, Problem::new(format!("{} is empty", file.name())).help(help));
    } else {
        walk.table("", table);
        let mounts = table.get("sandbox").and_then(|sandbox| sandbox.get_ref().get("mounts"));
        if kind == Kind::Project && mounts.is_none() {
            walk.entries.push(Entry { setting: Setting::DefaultMount, origin: file.clone() });
        }
        // The table alone turns them on.
        if let Some(guards) = table.get("guards").filter(|_| kind == Kind::Project) {
            walk.entries
                .push(Entry { setting: Setting::Wasm(WasmSetting::Guards), origin: file.narrow(guards.span()) });
        }
    }
    (walk.entries, file)
}

/// What a diagnostic must not show of this file.
pub(super) fn secret_values(text: &str) -> Vec<Range<usize>> {
    let Ok(table) = DeTable::parse(text) else { return values_that_may_be_secret(text) };
    let secrets = table.get_ref().iter().filter(|(name, _)| nearest(name.get_ref(), ["secrets"]).is_some());
    let hide = |(_, value): (_, &Spanned<DeValue<'_>>)| match value.get_ref() {
        DeValue::Table(secrets) => secrets.values().map(Spanned::span).collect(),
        _ => vec![value.span()],
    };
    secrets.flat_map(hide).collect()
}

/// In a file that does not parse, nothing says where the secrets end. So once they are mentioned, only keys show.
fn values_that_may_be_secret(text: &str) -> Vec<Range<usize>> {
    let start = text.find("secrets").unwrap_or(text.len());
    let mut at = start;
    let hide = |line: &str| {
        let shown = line.find(['=', ']', ':']).map_or(0, |end| end + 1);
        at += line.len();
        at - line.len() + shown..at
    };
    text[start..].split_inclusive('\n').map(hide).collect()
}

pub(super) struct Walk<'a> {
    pub file: &'a Origin,
    pub entries: Vec<Entry>,
    problems: &'a mut Problems,
}

impl Walk<'_> {
    pub fn fault(&mut self, span: Range<usize>, problem: Problem) {
        self.problems.push(problem.at(&self.file.narrow(span)));
    }

    fn table(&mut self, prefix: &str, table: &DeTable<'_>) {
        let (file, kind) = (self.file, self.file.kind());
        let is_top = prefix.is_empty() && file.only.is_none();
        let keys = KEYS.iter().filter(|key| key.by_platform || file.only.is_none());
        let here = || keys.clone().filter_map(|key| Some((key.in_file(kind)?.strip_prefix(prefix)?, key)));
        for (name, value) in table {
            let word: &str = name.get_ref();
            let is_next =
                |rest: &str| rest.starts_with(word) && matches!(rest.as_bytes().get(word.len()), None | Some(b'.'));
            let found = here().find(|(rest, _)| is_next(rest)).filter(|_| !word.contains('.'));
            let platform = Platform::ALL.into_iter().find(|platform| platform.name() == word);
            match (found, value.get_ref()) {
                _ if self.problems.is_full() => return,
                (None, DeValue::Table(inner)) if kind == Kind::Preset && is_top && platform.is_some() => {
                    let file = &mut self.file.clone();
                    file.only = platform;
                    let mut marked = Walk { file, entries: Vec::new(), problems: self.problems };
                    marked.table("", inner);
                    self.entries.append(&mut marked.entries);
                }
                (Some((rest, key)), _) if rest == word => self.value(key, value),
                (Some(_), DeValue::Table(inner)) => self.table(&format!("{prefix}{word}."), inner),
                (Some(_), _) => self.fault(name.span(), Problem::new(format!("`{word}` is a table: write `[{word}]`"))),
                (None, _) => {
                    let mut known: Vec<_> = here().filter_map(|(rest, _)| rest.split('.').next()).collect();
                    known.sort_unstable();
                    known.dedup();
                    self.fault(name.span(), unknown_key(file, prefix, word, known));
                }
            }
        }
    }

    fn value(&mut self, key: &Key, value: &Spanned<DeValue<'_>>) {
        match (key.shape, value.get_ref()) {
            (Shape::Switch, DeValue::Boolean(false)) => {}
            (Shape::Switch, DeValue::Boolean(true)) => self.read(key, "", value.span()),
            (Shape::Switch, _) => self.wrong_type(value, "true or false"),
            (Shape::Table, DeValue::Table(table)) => {
                table.iter().for_each(|(name, value)| self.variable(key, name, value))
            }
            (Shape::Credentials, DeValue::Array(items)) => items.iter().for_each(|item| _ = self.credential(item)),
            (Shape::Credentials, _) => self.wrong_type(value, "`[[credentials]]` above each one"),
            (Shape::Table, _) => self.wrong_type(value, "a table"),
            (Shape::Many | Shape::Commas, DeValue::Array(items)) => {
                items.iter().for_each(|item| self.scalar(key, item))
            }
            _ => self.scalar(key, value),
        }
    }

    fn scalar(&mut self, key: &Key, value: &Spanned<DeValue<'_>>) {
        match value.get_ref() {
            DeValue::String(text) => self.read(key, text, value.span()),
            DeValue::Integer(number) if key.takes_numbers() => {
                let decimal = i64::from_str_radix(number.as_str(), number.radix());
                self.read(key, &decimal.map(|number| number.to_string()).unwrap_or_default(), value.span());
            }
            _ => self.wrong_type(value, if key.takes_numbers() { "a whole number" } else { "a string, in quotes" }),
        }
    }

    fn variable(&mut self, key: &Key, name: &Spanned<std::borrow::Cow<'_, str>>, value: &Spanned<DeValue<'_>>) {
        let checked = match key.value_name.starts_with("KEY") || name.get_ref().contains('=') {
            true => values::variable(name.get_ref()),
            false => Ok(name.get_ref().to_string()),
        };
        let word = match checked {
            Ok(word) => word,
            Err(problem) => return self.fault(name.span(), problem),
        };
        let from_env = value.get_ref().get("from-env").and_then(|flag| flag.get_ref().as_bool()) == Some(true);
        match value.get_ref() {
            DeValue::String(text) => self.read(key, &format!("{word}={text}"), value.span()),
            DeValue::Table(table) if key.holds_secrets() && from_env && table.len() == 1 => {
                self.read(key, &word, name.span());
            }
            _ if key.holds_secrets() => self.wrong_type(value, "a string or `{ from-env = true }`"),
            _ => self.wrong_type(value, "a string, in quotes"),
        }
    }

    fn read(&mut self, key: &Key, text: &str, span: Range<usize>) {
        key.read(text, &self.file.narrow(span), &mut self.entries, self.problems);
    }

    pub fn wrong_type(&mut self, value: &Spanned<DeValue<'_>>, expected: &str) {
        let problem = Problem::new(format!("this {} is of the wrong type", value.get_ref().type_str()));
        self.fault(value.span(), problem.help(format!("write {expected}")));
    }
}

fn unknown_key(file: &Origin, prefix: &str, word: &str, known: Vec<&str>) -> Problem {
    if let Some(platform) = file.only {
        return Problem::new(format!("`{prefix}{word}` cannot stand under [{}]", platform.name())).suggest(word, known);
    }
    let table = |prefix: &str| match prefix.trim_end_matches('.') {
        "" => "at the top of the file, above every table".to_owned(),
        name => format!("under [{name}]"),
    };
    let problem = Problem::new(format!("unknown key `{prefix}{word}`"));
    // The right key in the wrong table, or a flag's name where its key differs.
    let meant = KEYS.iter().find_map(|key| {
        let dotted = key.in_file(file.kind())?;
        let (home, name) = dotted.rsplit_once('.').unwrap_or(("", dotted));
        (name == word || key.flag == Some(word)).then_some((home, name))
    });
    match meant {
        Some((home, name)) if name == word => problem.help(format!("`{name}` belongs {}", table(home))),
        Some((home, name)) => problem.help(format!("did you mean `{name}`, {}?", table(home))),
        None => problem.suggest(word, known),
    }
}
