//! Settles the guest's capabilities, and takes from the sandbox around it what they do not need.

use std::collections::BTreeMap;
use std::path::Path;

use porta_plan::wasm::{self, Budget, Capability, Profile, Restart, Wasm};
use porta_plan::{Effect, FileRule, HostRule, Lookup, Pattern, ProtectMode};

use super::{Resolver, Subject};
use crate::Problem;
use crate::source::{self, Asked, Origin, Spelling, WasmSetting};

const DEFAULT_TIMEOUTS: [(Budget, u64); 2] = [(Budget::CommandTimeout, 120), (Budget::ToolTimeout, 300)];
const DEFAULT_MAX_CALLS: u64 = 60;

/// A part of the WASM rules that has an origin.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WasmSubject {
    Runtime,
    Capability(Capability),
    Manifest,
    Entry,
    Restart,
    Command(String),
    Budget(Budget),
    Guards,
}

#[derive(Default)]
pub(super) struct Pending {
    rules: Wasm,
    module: Option<(String, Origin)>,
    manifest: Option<(Spelling, Origin)>,
    profile: Option<(Profile, Origin)>,
    /// With those that are 0, for no limit.
    budgets: BTreeMap<Budget, u64>,
}

impl Resolver<'_> {
    /// `None` in a policy that turns out to be native.
    pub(super) fn take_wasm(&mut self, setting: WasmSetting, origin: &Origin) -> Option<Subject> {
        let Some(pending) = &mut self.wasm else {
            let problem = Problem::new("this is for WASM, and the command is native");
            self.problems.push(problem.at(origin).help("leave it out, or run a .wasm file"));
            return None;
        };
        let Pending { rules, budgets, .. } = pending;
        Some(Subject::Wasm(match setting {
            WasmSetting::Runtime => WasmSubject::Runtime,
            WasmSetting::Module(module) => {
                self.later.program = Some(module.clone());
                pending.module = Some((module, origin.clone()));
                return Some(Subject::Command);
            }
            WasmSetting::Manifest(path) => {
                pending.manifest = Some((path, origin.clone()));
                WasmSubject::Manifest
            }
            WasmSetting::Profile(profile) => {
                pending.profile = Some((profile, origin.clone()));
                return None;
            }
            WasmSetting::Capability(capability) => {
                rules.capabilities.insert(capability);
                WasmSubject::Capability(capability)
            }
            WasmSetting::Entry(entry) => {
                rules.entry = Some(entry);
                WasmSubject::Entry
            }
            WasmSetting::Restart(restart) => {
                rules.restart = restart;
                (restart != Restart::No).then_some(WasmSubject::Restart)?
            }
            WasmSetting::Command(command) => {
                rules.commands.insert(command.clone());
                WasmSubject::Command(command)
            }
            WasmSetting::Budget(budget, value) => {
                rules.guards |= budget == Budget::MaxCalls;
                budgets.insert(budget, value);
                WasmSubject::Budget(budget)
            }
            WasmSetting::Guards => {
                rules.guards = true;
                WasmSubject::Guards
            }
        }))
    }

    /// For a guest, every host is reached through the proxy, since `porta.http` is its client.
    pub(super) fn allow_hosts(&mut self, rules: Vec<HostRule>, origin: &Origin) {
        if self.wasm.is_none() {
            let problem = match &*rules {
                [rule] if rule.pattern != Pattern::Any => Problem::new("a port rule cannot be limited to one host")
                    .help(format!("use `--proxy-allow {rule}`")),
                _ => source::not_a_port_rule(),
            };
            return self.problems.push(problem.at(origin));
        }
        for rule in rules {
            self.later.proxy.allow.insert(rule.clone());
            self.notes.origins.insert(Subject::Allow(rule), origin.clone());
        }
    }

    pub(super) fn finish_wasm(&mut self) {
        let Some(Pending { mut rules, module, manifest, profile, budgets }) = self.wasm.take() else { return };
        let asked = self.manifest(&mut rules, manifest, module.as_ref());
        let network_rule = self.notes.origins.iter().find(|(subject, _)| subject.opens_network());
        let network_rule = network_rule.map(|(_, origin)| origin.clone());
        let command = rules.commands.first().map(|command| Subject::Wasm(WasmSubject::Command(command.clone())));
        let command = command.map(|command| self.notes.origins[&command].clone());
        let given = match (profile, asked.capabilities) {
            (Some((profile, origin)), _) => profile.capabilities().iter().map(|&one| (one, origin.clone())).collect(),
            (None, Some(asked)) => asked,
            (None, None) => {
                rules.capabilities.extend(Profile::AiAgent.capabilities());
                // With no guest, naming a command or a host can only mean the built-in tool for it.
                let implied = [(Capability::Exec, command.clone()), (Capability::Net, network_rule.clone())];
                implied
                    .into_iter()
                    .filter_map(|(one, origin)| Some((one, origin.filter(|_| module.is_none())?)))
                    .collect()
            }
        };
        for (capability, origin) in given {
            rules.capabilities.insert(capability);
            self.notes.origins.entry(Subject::Wasm(WasmSubject::Capability(capability))).or_insert(origin);
        }
        if let Some((entry, origin)) = asked.entry.filter(|(entry, _)| rules.entry.is_none() && entry != "_start") {
            rules.entry = Some(entry);
            self.notes.origins.insert(Subject::Wasm(WasmSubject::Entry), origin);
        }
        let defaults =
            DEFAULT_TIMEOUTS.into_iter().chain(rules.guards.then_some((Budget::MaxCalls, DEFAULT_MAX_CALLS)));
        rules.budgets = defaults.chain(budgets).collect();
        rules.budgets.retain(|_, value| *value != 0);

        let starts_commands = command.is_some();
        let needs = [(Capability::Exec, command), (Capability::Net, network_rule.clone().filter(|_| !starts_commands))];
        for (capability, origin) in needs.into_iter().filter(|(capability, _)| !rules.has(*capability)) {
            let problem = Problem::new(format!("this needs the capability `{}`", capability.name()));
            let problem = problem.help(format!("add `--capability {}`, or leave this out", capability.name()));
            self.problems.extend(origin.map(|origin| problem.at(&origin)));
        }
        // That is how porta.exec tells a denial from a failure.
        self.policy.explains |= starts_commands;
        self.later.closes_network = !rules.has(Capability::Net) && network_rule.is_none();
        if !rules.has(Capability::FsWrite) && !starts_commands {
            self.make_mounts_read_only();
        } else if !self.notes.origins.contains_key(&Subject::ProtectMode) {
            // A manifest would be obeyed before it was held, and a server has no terminal to ask on.
            self.policy.protect_mode = ProtectMode::Broker;
        }
        self.policy.wasm = Some(rules);
    }

    /// One that is absent is protected too, or the guest could write its own.
    fn manifest(
        &mut self,
        rules: &mut Wasm,
        named: Option<(Spelling, Origin)>,
        module: Option<&(String, Origin)>,
    ) -> Asked {
        let is_named = named.is_some();
        let beside = |(module, origin): &(String, Origin)| {
            (Spelling::Plain(wasm::manifest_of(Path::new(module))), origin.clone())
        };
        let beside = module.map(beside);
        beside.iter().filter(|_| is_named).for_each(|(path, origin)| self.protect_source(path.clone(), origin));
        let Some((spelling, origin)) = named.or(beside) else { return Asked::default() };
        let (path, place) = (spelling.absolute(&origin, &self.roots.home), self.steering(spelling.clone(), &origin));
        if !is_named && !self.host.locate(&path).exists {
            return Asked::default();
        }
        rules.manifest = Some(place);
        let (Spelling::Plain(name) | Spelling::UnderHome(name)) = &spelling;
        source::read_manifest(&path, name, self.host).unwrap_or_else(|problem| {
            self.problems.push(problem.at(&origin));
            Asked::default()
        })
    }

    /// A state directory is the run's own, and the launch has yet to make it.
    fn make_mounts_read_only(&mut self) {
        let is_users = |rule: &FileRule| rule.effect == Effect::Write && rule.lookup != Lookup::Made;
        let writable: Vec<_> = self.policy.files.extract_if(.., is_users).collect();
        for FileRule { place, .. } in writable {
            let origin = self.notes.origins.get(&Subject::File(Effect::Write, place.clone())).cloned();
            self.notes.origins.extend(origin.map(|origin| (Subject::File(Effect::ReadOnly, place.clone()), origin)));
            self.policy.files.insert(FileRule::new(Effect::ReadOnly, place, Lookup::Required));
        }
    }
}
