//! Entries to a policy: paths are placed, values merged, and each rule's origin is kept.

mod env;
mod files;
mod network;
mod state;
mod wasm;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;

use indexmap::IndexMap;
use porta_plan::{
    ClosedName, Effect, EnvRule, FileRule, Fresh, Gap, HostRule, Limit, Place, Platform, Policy, Proxy, Root, Roots,
    System,
};
use regex_lite::Regex;

use crate::source::{CredentialSpelling, Entries, Entry, Kind, Origin, PresetName, Protected, Setting, Spelling};
use crate::{Host, LOCK_FILE, Problem, Problems};
pub use wasm::WasmSubject;

/// Room for the rules that no entry spells.
const LATE_ORIGINS: usize = 4;

/// A part of the policy that has an origin.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    File(Effect, Place),
    Name(String),
    RepositoryName(String),
    QuietName(String),
    StateFile(Place),
    Quiet(HostRule),
    ClosedName(String),
    /// The `--unprotect` of a name.
    Unprotect(String),
    Command,
    ReadPolicy,
    ProtectMode,
    Why,
    PrivateTmp,
    NoNet,
    Connect(u16),
    Bind(u16),
    HostPort(u16),
    Publish(u16),
    LoopbackOnly,
    NamedHostsOnly,
    Allow(HostRule),
    Deny(HostRule),
    Resolve(HostRule),
    Authority(Place),
    Audit,
    Credential(String),
    DeniedSockets(String),
    Variable(String),
    EnvFile(Place),
    Limit(Limit),
    Gap(Gap),
    Wasm(WasmSubject),
}

impl Subject {
    /// What a rule of the mount list came from.
    pub fn of_mount(rule: &FileRule, policy: &Policy) -> Self {
        let named = |names: &BTreeSet<String>, within: &str| {
            let path = rule.place.path.to_str()?;
            let mut tails = path.match_indices('/').map(|(at, _)| &path[at + 1..]).chain([path]);
            tails
                .rfind(|tail| tail.strip_prefix(within).is_some_and(|name| names.contains(name)))
                .map(|tail| tail[within.len()..].to_owned())
        };
        let mut marks = Platform::ALL.map(Some).into_iter().chain([None]);
        let own = Self::File(rule.effect, rule.place.clone());
        match rule.effect {
            _ if marks.any(|only| policy.files.contains(&FileRule { only, ..rule.clone() })) => own,
            Effect::Protect => (named(&policy.protected_names, "").map(Self::Name))
                .or(named(&policy.repository_names, ".git/").map(Self::RepositoryName))
                .unwrap_or(own),
            Effect::Unlisted if rule.place.root == Root::Absolute => Self::PrivateTmp,
            Effect::System | Effect::Unlisted => Self::ReadPolicy,
            Effect::Fresh(Fresh::Tmp) => Self::PrivateTmp,
            _ => own,
        }
    }

    /// For a protected name, the rule that would lift it.
    pub fn lifted(&self) -> Self {
        match self {
            Self::Name(name) => Self::Unprotect(name.clone()),
            Self::RepositoryName(name) => Self::Unprotect(format!(".git/{name}")),
            _ => Self::Unprotect(String::new()),
        }
    }

    fn opens_network(&self) -> bool {
        self.is_network() && !matches!(self, Self::LoopbackOnly | Self::NamedHostsOnly)
    }

    /// Those from `Connect` to `Credential`.
    fn is_network(&self) -> bool {
        matches!(self, Self::Credential(_)) || (Self::Connect(0)..=Self::Audit).contains(self)
    }
}

/// In the order of the sources.
pub type Origins = IndexMap<Subject, Origin, foldhash::fast::RandomState>;

/// What the compiler knows beyond the plan.
#[derive(Default)]
pub struct Notes {
    pub origins: Origins,
    pub presets: Vec<String>,
    /// Where `--state-dir` has put the state directories.
    pub state: Option<Place>,
    /// As they were written, which decides where `porta run` starts.
    pub mounts: Vec<(PathBuf, bool)>,
    /// Grants that do not exist now. A launch refuses them, but a plan may be compiled ahead of them.
    pub absent: Vec<Problem>,
    pub literal_secrets: BTreeMap<String, String>,
    pub(crate) targets: Vec<System>,
    pub(crate) landlock_abi: Option<u8>,
}

impl Notes {
    /// `None` if none is pinned.
    pub fn targets(&self) -> Option<&[System]> {
        Some(&*self.targets).filter(|targets| !targets.is_empty())
    }

    /// Points `problem` at where `subject` was written.
    pub fn locate(&self, problem: Problem, subject: &Subject) -> Problem {
        self.origins.get(subject).into_iter().fold(problem, Problem::at)
    }
}

pub fn resolve(sources: &[Entries], roots: &Roots, host: &dyn Host, problems: &mut Problems) -> (Policy, Notes) {
    let entries = || sources.iter().flat_map(|entries| entries.iter());
    let has = |test: fn(&Setting) -> bool| entries().any(|entry| test(&entry.setting));
    let is_wasm = has(|setting| matches!(setting, Setting::Wasm(_)))
        && !has(|setting| matches!(setting, Setting::Native | Setting::Command(_)));
    let (policy, notes, later) = Default::default();
    let mut resolver = Resolver { roots, host, problems, policy, notes, later, wasm: is_wasm.then(Default::default) };
    resolver.notes.origins.reserve(sources.iter().map(|entries| entries.len()).sum::<usize>() + LATE_ORIGINS);
    resolver.place_state(entries());
    let is_offline = has(|setting| matches!(setting, Setting::NoNet | Setting::LoopbackOnly));
    for Entry { setting, origin } in entries().cloned() {
        // A preset says what its tool would reach. Closing the network takes that away, as a closed path beats a mount.
        let gives_way = is_offline && origin.kind() == Kind::Preset;
        let setting = match setting {
            Setting::Credential { source: Some(CredentialSpelling::File(path)), .. } if gives_way => {
                Setting::DenyRead(path)
            }
            Setting::ProxyAllow(_) | Setting::ProxyDeny(_) | Setting::Credential { .. } if gives_way => continue,
            setting => setting,
        };
        if let Some(subject) = resolver.take(setting, &origin) {
            resolver.notes.origins.insert(subject, origin);
        }
    }
    resolver.finish_files();
    resolver.finish_wasm();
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
    wasm: Option<wasm::Pending>,
}

/// What can be settled only when every entry has been seen.
#[derive(Default)]
struct Later {
    program: Option<String>,
    default_mount: Option<Origin>,
    unprotected: Vec<(Protected, Origin)>,
    in_home: Vec<(Spelling, Origin)>,
    tools: Vec<(Spelling, Origin)>,
    lookup_sockets: Vec<(Place, Origin)>,
    denied_sockets: Vec<Regex>,
    proxy: Proxy,
    /// For a guest that has no `net`.
    closes_network: bool,
    resolved: BTreeMap<HostRule, SocketAddr>,
    env_files: Vec<EnvRule>,
    variables: BTreeMap<String, EnvRule>,
    passed: Vec<String>,
}

impl Resolver<'_> {
    fn take(&mut self, setting: Setting, origin: &Origin) -> Option<Subject> {
        match setting {
            Setting::Command(program) => {
                self.later.program = Some(program);
                return Some(Subject::Command);
            }
            Setting::Argument(argument) => self.policy.command.push(argument),
            Setting::Native | Setting::Init(_) => {}
            Setting::Wasm(setting) => return self.take_wasm(setting, origin),
            Setting::Preset(PresetName::None) => self.notes.presets.push("none".into()),
            Setting::Preset(PresetName::BuiltIn(preset)) => self.notes.presets.push(preset.name.into()),
            Setting::Preset(PresetName::File(path)) => {
                let place = self.steering(path, origin);
                self.notes.presets.push(place.to_string())
            }
            Setting::Source(path) => {
                for name in [path.file_name().unwrap_or_default(), LOCK_FILE.as_ref()] {
                    self.protect_source(Spelling::Plain(name.into()), origin);
                }
            }
            Setting::Mount { path, writable } => return Some(self.mount(&path, writable, origin)),
            Setting::DefaultMount => self.later.default_mount = Some(origin.clone()),
            Setting::ReadPolicy(reads) => {
                self.policy.reads = reads;
                return Some(Subject::ReadPolicy);
            }
            Setting::DenyRead(path) => return Some(self.guard(Effect::Close, &path, origin)),
            Setting::DenyName(name) => {
                self.policy.closed_names.insert(ClosedName { name: name.clone(), only: origin.only });
                return Some(Subject::ClosedName(name));
            }
            Setting::InHome(path) => self.later.in_home.push((path, origin.clone())),
            Setting::Tool(path) => self.later.tools.push((path, origin.clone())),
            Setting::StateDirectory(_) => {}
            Setting::State { name, prefix, path } => {
                let place = self.in_state(&path, origin);
                return Some(self.variable(name.clone(), EnvRule::Path { name, prefix, place }));
            }
            Setting::StateFile(path, content) => return Some(self.state_file(&path, content, origin)),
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
            Setting::QuietName(name) => {
                return self.policy.quiet_names.insert(name.clone()).then_some(Subject::QuietName(name));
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
            Setting::ProtectMode(mode) => {
                self.policy.protect_mode = mode;
                return Some(Subject::ProtectMode);
            }
            Setting::Why => {
                self.policy.explains = true;
                return Some(Subject::Why);
            }
            Setting::PrivateTmp => {
                self.policy.private_tmp = true;
                return Some(Subject::PrivateTmp);
            }
            Setting::NoNet => return Some(Subject::NoNet),
            Setting::AllowHosts(rules) => self.allow_hosts(rules, origin),
            Setting::AllowPort(port) if self.wasm.is_some() => {
                self.allow_hosts(vec![HostRule { port: Some(port), ..HostRule::ANY }], origin)
            }
            Setting::AllowPort(port) => return Some(Subject::Connect(port)),
            Setting::AllowBind(port) => return Some(Subject::Bind(port)),
            Setting::LoopbackOnly => return Some(Subject::LoopbackOnly),
            Setting::NamedHostsOnly => return Some(Subject::NamedHostsOnly),
            Setting::HostPort(port) => {
                return self.later.proxy.host_ports.insert(port).then_some(Subject::HostPort(port));
            }
            Setting::Publish(port) => return self.later.proxy.published.insert(port).then_some(Subject::Publish(port)),
            Setting::ProxyAllow(rule) => {
                return self.later.proxy.allow.insert(rule.clone()).then_some(Subject::Allow(rule));
            }
            Setting::ProxyDeny(rule) => {
                return self.later.proxy.deny.insert(rule.clone()).then_some(Subject::Deny(rule));
            }
            Setting::ProxyQuiet(rule) => {
                return self.later.proxy.quiet.insert(rule.clone()).then_some(Subject::Quiet(rule));
            }
            Setting::ProxyResolve(rule, address) => {
                self.later.resolved.insert(rule.clone(), address);
                return Some(Subject::Resolve(rule));
            }
            Setting::ProxyAudit(path) => {
                self.later.proxy.audit = Some(self.steering(path, origin));
                return Some(Subject::Audit);
            }
            Setting::ProxyAuthority(path) => {
                let place = self.steering(path, origin);
                self.later.proxy.authorities.insert(place.clone());
                return Some(Subject::Authority(place));
            }
            Setting::Credential { name, source, bindings, manner } => {
                return Some(self.credential(name, source, bindings, manner, origin));
            }
            Setting::EnvFile(path) => return Some(self.env_file(path, origin)),
            Setting::EnvPass(name) => {
                self.withdraw_presets_value(&name);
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
            Setting::Target(system) if origin.kind() == Kind::Flag => self.notes.targets = vec![system],
            Setting::Target(system) => self.notes.targets.push(system),
            Setting::LandlockAbi(abi) => self.notes.landlock_abi = Some(abi),
        }
        None
    }
}
