//! The rules that fill the command's environment.

use porta_plan::{EnvRule, Lookup, Network, env_file};

use super::{Later, Resolver, Subject};
use crate::Problem;
use crate::source::{Kind, Origin, Spelling};

const PASSED: [&str; 10] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "COLORTERM", "LANG", "LANGUAGE", "TZ"];

impl Resolver<'_> {
    pub(super) fn variable(&mut self, name: String, rule: EnvRule) -> Subject {
        self.notes.literal_secrets.remove(&name);
        self.later.variables.insert(name.clone(), rule);
        Subject::Variable(name)
    }

    /// So that `--env-pass` can put the caller's own value in its place.
    pub(super) fn withdraw_presets_value(&mut self, name: &str) {
        if self.notes.origins.get(&Subject::Variable(name.into())).is_some_and(|origin| origin.kind() == Kind::Preset) {
            self.notes.literal_secrets.remove(name);
            self.later.variables.remove(name);
        }
    }

    pub(super) fn env_file(&mut self, spelling: Spelling, origin: &Origin) -> Subject {
        let path = spelling.absolute(origin, &self.roots.home);
        let located = self.host.locate(&path);
        let (place, lookup) = match located.is_stream {
            true => (self.roots.place(&path), Lookup::Follow),
            false => (self.placed(&spelling, origin, &located.path), Lookup::Required),
        };
        if !located.exists {
            self.notes.absent.push(Problem::new(format!("{} does not exist", path.display())).at(origin));
        } else if !located.is_stream {
            let text = self.host.read(&located.path, env_file::MAX_BYTES).map_err(|error| error.to_string());
            if let Err(cause) = text.and_then(|text| env_file::parse(&text).map_err(|error| error.to_string())) {
                self.problems.push(Problem::new(format!("cannot use this env file: {cause}")).at(origin));
            }
        }
        self.protect_source(spelling, origin);
        self.later.env_files.push(EnvRule::File { place: place.clone(), lookup });
        Subject::EnvFile(place)
    }

    pub(super) fn finish_env(&mut self) {
        let Later { passed, env_files, variables, .. } = std::mem::take(&mut self.later);
        let set = |name: &str, value: &str| EnvRule::Set { name: name.into(), value: value.into() };
        let env = &mut self.policy.env;
        // A guest gets only what is named.
        let runs_programs = self.policy.wasm.as_ref().is_none_or(|wasm| !wasm.commands.is_empty());
        env.extend(runs_programs.then(|| set("TMPDIR", "/tmp")));
        if matches!(self.policy.network, Network::Ports { .. }) {
            env.push(set("RES_OPTIONS", "use-vc"));
        }
        env.extend(runs_programs.then(|| EnvRule::PassPrefix("LC_".into())));
        let passed: std::collections::BTreeSet<_> =
            PASSED.into_iter().filter(|_| runs_programs).map(str::to_owned).chain(passed).collect();
        env.extend(passed.into_iter().map(EnvRule::Pass).chain(env_files).chain(variables.into_values()));
    }
}
