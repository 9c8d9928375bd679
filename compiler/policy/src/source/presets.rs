//! Finding the presets that the sources name, and those that they extend.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use porta_plan::ReadPolicy;

use super::{Entry, Kind, Origin, PresetName, Setting, Spelling, file};
use crate::{Host, Problem, Problems};

pub static BUILT_IN: &[BuiltIn] = include!(concat!(env!("OUT_DIR"), "/presets.rs"));
const MAX_NESTING: usize = 16;
const MAX_FILES: usize = 256;

/// The entries of one source.
pub type Entries = Cow<'static, [Entry]>;

#[derive(Debug)]
pub struct BuiltIn {
    pub name: &'static str,
    pub text: &'static str,
}

impl BuiltIn {
    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_IN.iter().find(|preset| preset.name == name)
    }

    /// The comment on its first line.
    pub fn about(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }

    /// Its own, without those of the presets that it extends.
    pub fn entries(&self, problems: &mut Problems) -> &'static [Entry] {
        // A diff, a ceiling and the question of trust each compile a second policy.
        static PARSED: Mutex<BTreeMap<&str, &[Entry]>> = Mutex::new(BTreeMap::new());
        let parse = || {
            let name = format!("preset {}", self.name);
            &*file::read_text(Kind::Preset, name, self.text, Path::new("/"), problems).0.leak()
        };
        PARSED.lock().unwrap_or_else(PoisonError::into_inner).entry(self.name).or_insert_with(parse)
    }
}

/// Puts the presets' entries before `entries`.
pub fn with_presets(entries: Vec<Entry>, host: &dyn Host, problems: &mut Problems) -> Vec<Entries> {
    let mut loader = Loader { host, problems, loaded: BTreeSet::new(), chain: Vec::new(), sources: Vec::new() };
    if !entries.iter().any(|entry| matches!(entry.setting, Setting::Preset(_))) {
        loader.built_in(BuiltIn::named("default"));
    }
    loader.add(entries.into());
    let closes_home = |entry: &Entry| matches!(entry.setting, Setting::ReadPolicy(ReadPolicy::HomeClosed));
    if loader.sources.iter().any(|entries| entries.iter().any(closes_home))
        && let Some(preset) = BuiltIn::named(ReadPolicy::HomeClosed.name())
    {
        // Only its list: the sources have chosen their presets, and a later one may choose another read policy.
        let list = preset.entries(loader.problems).iter().filter(|entry| matches!(entry.setting, Setting::InHome(_)));
        loader.sources.push(list.cloned().collect());
    }
    loader.sources
}

struct Loader<'a> {
    host: &'a dyn Host,
    problems: &'a mut Problems,
    loaded: BTreeSet<PathBuf>,
    /// The files that are being loaded, outermost first.
    chain: Vec<PathBuf>,
    sources: Vec<Entries>,
}

impl Loader<'_> {
    fn add(&mut self, entries: Entries) {
        for Entry { setting, origin } in entries.iter() {
            match setting {
                Setting::Preset(PresetName::BuiltIn(preset)) => self.built_in(Some(preset)),
                Setting::Preset(PresetName::File(path)) => {
                    if let Err(problem) = self.file(path, origin) {
                        self.problems.push(problem.at(origin));
                    }
                }
                _ => {}
            }
        }
        self.sources.push(entries);
    }

    fn built_in(&mut self, preset: Option<&BuiltIn>) {
        if let Some(preset) = preset.filter(|preset| self.loaded.insert(preset.name.into())) {
            let entries = preset.entries(self.problems);
            self.add(entries.into());
        }
    }

    fn file(&mut self, spelling: &Spelling, origin: &Origin) -> Result<(), Problem> {
        let path = spelling.absolute(origin, self.host.home());
        let (Spelling::Plain(name) | Spelling::UnderHome(name)) = spelling;
        let located = self.host.locate(&path);
        if !located.exists {
            let name = name.to_string_lossy();
            let problem = Problem::new(format!("`{name}` is neither a built-in preset nor a file"));
            return Err(problem.suggest(&name, BUILT_IN.iter().map(|preset| preset.name).chain(["none"])));
        }
        if self.chain.contains(&located.path) {
            return Err(Problem::new("this preset extends itself").help("take one `extends` out of the cycle"));
        }
        if self.chain.len() == MAX_NESTING {
            return Err(Problem::new(format!("presets nest deeper than the limit of {MAX_NESTING}")));
        }
        if self.loaded.len() > MAX_FILES {
            return Err(Problem::new(format!("there are more presets than the limit of {MAX_FILES}")));
        }
        if self.loaded.insert(located.path.clone()) {
            let entries = file::read_file(Kind::Preset, &path, name, self.host, self.problems)?;
            self.chain.push(located.path);
            self.add(entries.into());
            self.chain.pop();
        }
        Ok(())
    }
}
