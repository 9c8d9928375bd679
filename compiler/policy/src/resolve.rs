//! Entries to a policy: paths are placed, values merged, and each rule's origin is kept.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use porta_plan::linux::Arch;
use porta_plan::{Effect, EnvRule, FileRule, Gap, Limit, Lookup, Network, Place, Policy, Root, Roots, env_file};
use regex_lite::Regex;

use crate::source::{Entry, Kind, Origin, PresetName, Protected, Setting, Spelling};
use crate::{Host, Problem, Problems};

const PASSED: [&str; 10] = ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "COLORTERM", "LANG", "LANGUAGE", "TZ"];

/// What `git init`, `clone`, `worktree add` and `submodule` write, and the settings that people add by hand at once.
/// None of them names a program or another config file.
const INERT_GIT_CONFIG: &str = "branch.*.merge branch.*.rebase branch.*.remote commit.gpgsign core.autocrlf \
    core.bare core.eol core.filemode core.ignorecase core.logallrefupdates core.precomposeunicode \
    core.repositoryformatversion core.sparsecheckout core.sparsecheckoutcone core.symlinks core.worktree \
    extensions.* gc.auto index.sparse init.defaultbranch lfs.repositoryformatversion pull.ff pull.rebase \
    push.autosetupremote push.default remote.*.fetch remote.*.mirror remote.*.partialclonefilter \
    remote.*.promisor remote.*.pushurl remote.*.tagopt remote.*.url submodule.*.active submodule.*.url \
    submodule.active user.email user.name";

/// A part of the policy that has an origin.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    File(Effect, Place),
    Name(String),
    RepositoryName(String),
    ReadPolicy,
    PrivateTmp,
    NoNet,
    Connect(u16),
    Bind(u16),
    DeniedSockets(String),
    Variable(String),
    EnvFile(Place),
    Limit(Limit),
    Gap(Gap),
}

/// What the compiler knows beyond the plan.
#[derive(Default)]
pub struct Notes {
    pub origins: BTreeMap<Subject, Origin>,
    pub presets: Vec<String>,
    /// As they were written, which decides where `porta run` starts.
    pub mounts: Vec<(PathBuf, bool)>,
    /// Grants that do not exist now. A launch refuses them, but a plan may be compiled ahead of them.
    pub absent: Vec<Problem>,
    pub literal_secrets: BTreeMap<String, String>,
    pub(crate) targets: Vec<Arch>,
    pub(crate) landlock_abi: Option<u8>,
}

impl Notes {
    /// Points `problem` at where `subject` was written.
    pub fn locate(&self, problem: Problem, subject: &Subject) -> Problem {
        self.origins.get(subject).into_iter().fold(problem, Problem::at)
    }
}

pub fn resolve(entries: Vec<Entry>, roots: &Roots, host: &dyn Host, problems: &mut Problems) -> (Policy, Notes) {
    let mut resolver =
        Resolver { roots, host, problems, policy: Policy::default(), notes: Notes::default(), later: Later::default() };
    for Entry { setting, origin } in entries {
        if let Some(subject) = resolver.take(setting, &origin) {
            resolver.notes.origins.insert(subject, origin);
        }
    }
    resolver.finish_files();
    resolver.finish_network();
    resolver.finish_env();
    (resolver.policy, resolver.notes)
}

struct Resolver<'a> {
    roots: &'a Roots,
    host: &'a dyn Host,
    problems: &'a mut Problems,
    policy: Policy,
    notes: Notes,
    later: Later,
}

/// What can be settled only when every entry has been seen.
#[derive(Default)]
struct Later {
    program: Option<String>,
    default_mount: Option<Origin>,
    unprotected: Vec<(Protected, Origin)>,
    sources: Vec<(Place, Origin)>,
    lookup_sockets: Vec<(Place, Origin)>,
    denied_sockets: Vec<Regex>,
    env_files: Vec<EnvRule>,
    variables: BTreeMap<String, EnvRule>,
    passed: Vec<String>,
}

impl Resolver<'_> {
    fn take(&mut self, setting: Setting, origin: &Origin) -> Option<Subject> {
        match setting {
            Setting::Command(program) => self.later.program = Some(program),
            Setting::Argument(argument) => self.policy.command.push(argument),
            Setting::Preset(PresetName::None) => self.notes.presets.push("none".into()),
            Setting::Preset(PresetName::BuiltIn(name, _)) => self.notes.presets.push(name.into()),
            Setting::Preset(PresetName::File(path)) => self.notes.presets.push(self.guarded(&path, origin).to_string()),
            Setting::Source(path) => self.protect_source(Spelling::Plain(path), origin),
            Setting::Mount { path, writable } => return Some(self.mount(&path, writable, origin)),
            Setting::DefaultMount => self.later.default_mount = Some(origin.clone()),
            Setting::ReadPolicy(reads) => {
                self.policy.reads = reads;
                return Some(Subject::ReadPolicy);
            }
            Setting::DenyRead(path) => return Some(self.guard(Effect::Close, &path, origin)),
            Setting::CoverSockets(path) => return Some(self.guard(Effect::HideSockets, &path, origin)),
            Setting::Protect(Protected::Path(path)) => return Some(self.guard(Effect::Protect, &path, origin)),
            Setting::Protect(Protected::Name(name)) => {
                self.policy.protected_names.insert(name.clone());
                return Some(Subject::Name(name));
            }
            Setting::Unprotect(protected) => self.later.unprotected.push((protected, origin.clone())),
            Setting::RepositoryName(name) => {
                self.policy.repository_names.insert(name.clone());
                return Some(Subject::RepositoryName(name));
            }
            Setting::AllowRead(path) => return Some(self.grant(Effect::Read, &path, origin).0),
            Setting::AllowDevice(path) => return Some(self.grant(Effect::Device, &path, origin).0),
            Setting::AllowUnix(path) => return Some(self.grant(Effect::Socket, &path, origin).0),
            Setting::LookupSocket(path) => {
                self.later.lookup_sockets.push((self.guarded(&path, origin), origin.clone()))
            }
            Setting::DenyUnix(regex) => {
                let pattern = regex.as_str().to_owned();
                self.later.denied_sockets.push(regex);
                self.policy.denied_sockets.insert(pattern.clone());
                return Some(Subject::DeniedSockets(pattern));
            }
            Setting::PrivateTmp => {
                self.policy.private_tmp = true;
                return Some(Subject::PrivateTmp);
            }
            Setting::NoNet => return Some(Subject::NoNet),
            Setting::AllowPort(port) => return Some(Subject::Connect(port)),
            Setting::AllowBind(port) => return Some(Subject::Bind(port)),
            Setting::EnvFile(path) => return Some(self.env_file(path, origin)),
            Setting::EnvPass(name) => {
                self.later.passed.push(name.clone());
                return Some(Subject::Variable(name));
            }
            Setting::Env { name, value } => return Some(self.variable(name.clone(), EnvRule::Set { name, value })),
            Setting::Secret { name, value: None } => return Some(self.variable(name.clone(), EnvRule::Secret(name))),
            Setting::Secret { name, value: Some(value) } => {
                let subject = self.variable(name.clone(), EnvRule::LiteralSecret(name.clone()));
                self.notes.literal_secrets.insert(name, value);
                return Some(subject);
            }
            Setting::Limit(limit, 0) => drop(self.policy.limits.remove(&limit)),
            Setting::Limit(limit, value) => {
                self.policy.limits.insert(limit, value);
                return Some(Subject::Limit(limit));
            }
            Setting::AcceptGap(gap) => {
                self.policy.accepted_gaps.insert(gap);
                return Some(Subject::Gap(gap));
            }
            Setting::Target(arch) if origin.kind() == Kind::Flag => self.notes.targets = vec![arch],
            Setting::Target(arch) => self.notes.targets.push(arch),
            Setting::LandlockAbi(abi) => self.notes.landlock_abi = Some(abi),
        }
        None
    }

    fn add(&mut self, effect: Effect, place: Place, lookup: Lookup) -> Subject {
        self.policy.files.insert(FileRule { effect, place: place.clone(), lookup });
        Subject::File(effect, place)
    }

    fn guard(&mut self, effect: Effect, path: &Spelling, origin: &Origin) -> Subject {
        self.add(effect, self.guarded(path, origin), Lookup::Follow)
    }

    /// Places a path that is taken away. Its symlinks stay in it, for the launch to follow as they are then.
    fn guarded(&self, spelling: &Spelling, origin: &Origin) -> Place {
        let (Spelling::UnderHome(written) | Spelling::Plain(written)) = spelling;
        let climbs = written.components().any(|part| part == Component::ParentDir);
        let tidy = |path: &Path| path.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>();
        match spelling {
            Spelling::UnderHome(path) if !climbs => return Place::new(Root::Home, tidy(path)),
            // A preset means the same file wherever it is used.
            Spelling::Plain(path) if !climbs && path.is_absolute() && origin.kind() == Kind::Preset => {
                return Place::absolute(tidy(path));
            }
            _ => {}
        }
        let path = tidy(&spelling.absolute(origin, &self.roots.home));
        let climbed = path.ancestors().find(|ancestor| ancestor.ends_with(".."));
        match climbed.and_then(|climbed| Some((climbed, path.strip_prefix(climbed).ok()?))) {
            Some((climbed, rest)) => self.roots.place(&tidy(&self.host.locate(climbed).path.join(rest))),
            None => self.roots.place(&path),
        }
    }

    /// Places a path that is given. Its symlinks are followed now, so the plan shows what is really granted.
    fn grant(&mut self, effect: Effect, spelling: &Spelling, origin: &Origin) -> (Subject, PathBuf) {
        let written = spelling.absolute(origin, &self.roots.home);
        let located = self.host.locate(&written);
        let lookup = if effect == Effect::Read { Lookup::Optional } else { Lookup::Required };
        if !located.exists && lookup == Lookup::Required {
            self.notes.absent.push(absent_grant(effect, spelling, &located.path).at(origin));
        }
        if matches!(effect, Effect::Read | Effect::Device) {
            // In a closed directory or the private /dev, the name that was asked for must still lead there.
            for link in located.links.iter().filter(|link| link.file_name() == written.file_name()) {
                let subject = self.add(effect, self.roots.place(link), Lookup::Link);
                self.notes.origins.insert(subject, origin.clone());
            }
        }
        let place = match spelling {
            Spelling::UnderHome(_) => {
                located.path.strip_prefix(&*self.roots.home).ok().map(|path| Place::new(Root::Home, path))
            }
            Spelling::Plain(_) => None,
        };
        (self.add(effect, place.unwrap_or_else(|| self.roots.place(&located.path)), lookup), located.path)
    }

    fn mount(&mut self, spelling: &Spelling, writable: bool, origin: &Origin) -> Subject {
        let (subject, path) = self.grant(if writable { Effect::Write } else { Effect::ReadOnly }, spelling, origin);
        self.notes.mounts.push((path, writable));
        subject
    }

    fn protect_source(&mut self, path: Spelling, origin: &Origin) {
        if !self.host.locate(&path.absolute(origin, &self.roots.home)).is_stream {
            let place = match &path {
                Spelling::Plain(path) if path.is_absolute() => {
                    self.roots.place(&path.components().collect::<PathBuf>())
                }
                _ => self.guarded(&path, origin),
            };
            self.later.sources.push((place, origin.clone()));
        }
    }

    fn variable(&mut self, name: String, rule: EnvRule) -> Subject {
        self.notes.literal_secrets.remove(&name);
        self.later.variables.insert(name.clone(), rule);
        Subject::Variable(name)
    }

    fn env_file(&mut self, spelling: Spelling, origin: &Origin) -> Subject {
        let path = spelling.absolute(origin, &self.roots.home);
        let located = self.host.locate(&path);
        let (place, lookup) = match located.is_stream {
            true => (self.roots.place(&path), Lookup::Follow),
            false => (self.roots.place(&located.path), Lookup::Required),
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

    fn finish_files(&mut self) {
        if let Some(origin) = self.later.default_mount.take()
            && !self.notes.mounts.iter().any(|(path, _)| path == origin.directory())
        {
            let subject = self.mount(&Spelling::Plain(".".into()), true, &origin);
            self.notes.mounts.rotate_right(1);
            self.notes.origins.insert(subject, origin);
        }
        self.unprotect();
        // No flag lifts these: they steer the next run.
        for (place, origin) in std::mem::take(&mut self.later.sources) {
            let subject = self.add(Effect::Protect, place, Lookup::Follow);
            self.notes.origins.insert(subject, origin);
        }
        if !self.policy.repository_names.is_empty() {
            self.policy.inert_git_config = INERT_GIT_CONFIG.split(' ').map(str::to_owned).collect();
        }
        match self.later.program.take() {
            Some(program) => self.policy.command.insert(0, program),
            None if self.policy.command.is_empty() => {}
            None => self.problems.push(Problem::new("`args` needs a command").help("add `command` under [runtime]")),
        }
    }

    fn unprotect(&mut self) {
        for (protected, origin) in std::mem::take(&mut self.later.unprotected) {
            // Asked of the origins, which never forget, so that lifting a name twice is no error.
            let (subject, word) = match protected {
                Protected::Name(name) => {
                    self.policy.protected_names.remove(&name);
                    match name.strip_prefix(".git/") {
                        Some(inner) if !self.notes.origins.contains_key(&Subject::Name(name.clone())) => {
                            self.policy.repository_names.remove(inner);
                            (Subject::RepositoryName(inner.to_owned()), name)
                        }
                        _ => (Subject::Name(name.clone()), name),
                    }
                }
                Protected::Path(path) => {
                    let rule = FileRule {
                        effect: Effect::Protect,
                        place: self.guarded(&path, &origin),
                        lookup: Lookup::Follow,
                    };
                    self.policy.files.remove(&rule);
                    (Subject::File(rule.effect, rule.place.clone()), rule.place.to_string())
                }
            };
            if !self.notes.origins.contains_key(&subject) {
                let in_git: Vec<_> = self.policy.repository_names.iter().map(|name| format!(".git/{name}")).collect();
                let known = self.policy.protected_names.iter().chain(&in_git).map(String::as_str);
                self.problems
                    .push(Problem::new(format!("`{word}` is not protected")).at(&origin).suggest(&word, known));
            }
        }
    }

    fn finish_network(&mut self) {
        let ports = |pick: fn(&Subject) -> Option<u16>| self.notes.origins.keys().filter_map(pick).collect();
        let connect = ports(|subject| if let Subject::Connect(port) = subject { Some(*port) } else { None });
        let bind = ports(|subject| if let Subject::Bind(port) = subject { Some(*port) } else { None });
        let network = Network::Ports { connect, bind };
        if self.notes.origins.contains_key(&Subject::NoNet) {
            self.policy.network = Network::None;
            return;
        }
        if matches!(&network, Network::Ports { connect, .. } if !connect.is_empty()) {
            self.policy.network = network;
        }
        for (place, origin) in std::mem::take(&mut self.later.lookup_sockets) {
            let path = self.roots.bind(&place);
            if !self.later.denied_sockets.iter().any(|regex| regex.is_match(&path.to_string_lossy())) {
                let subject = self.add(Effect::Socket, place, Lookup::Follow);
                self.notes.origins.insert(subject, origin);
            }
        }
    }

    fn finish_env(&mut self) {
        let Later { passed, env_files, variables, .. } = std::mem::take(&mut self.later);
        let set = |name: &str, value: &str| EnvRule::Set { name: name.into(), value: value.into() };
        let env = &mut self.policy.env;
        env.push(set("TMPDIR", "/tmp"));
        if matches!(self.policy.network, Network::Ports { .. }) {
            env.push(set("RES_OPTIONS", "use-vc"));
        }
        env.push(EnvRule::PassPrefix("LC_".into()));
        let passed: std::collections::BTreeSet<_> = PASSED.map(str::to_owned).into_iter().chain(passed).collect();
        env.extend(passed.into_iter().map(EnvRule::Pass).chain(env_files).chain(variables.into_values()));
    }
}

fn absent_grant(effect: Effect, spelling: &Spelling, path: &Path) -> Problem {
    let (Spelling::Plain(written) | Spelling::UnderHome(written)) = spelling;
    let written = written.to_string_lossy();
    let help = match effect {
        Effect::Socket if written.starts_with('@') => "an abstract socket cannot be opened; give the server a path",
        Effect::Write | Effect::ReadOnly if written.contains(':') => {
            "a mount is one path, seen where it is; only a final `:ro` is a marker"
        }
        _ => "create it first, or correct the path",
    };
    Problem::new(format!("{} does not exist", path.display())).help(help)
}
