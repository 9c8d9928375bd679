//! `porta explain`: the resolved policy, with where each rule came from.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use porta_plan::{Effect, Gap, Limit, Network, Printable, Quoted, REFUSED, System, wasm};
use porta_policy::{Compiled, Problems, text};
use serde_json::{Value, json};

use crate::host::current_directory;
use crate::sources::{self, Input, Purpose};
use crate::{Outcome, command_line, output, run};

pub fn explain(matches: &ArgMatches) -> Outcome {
    match (resolve(matches), matches.get_flag("json")) {
        (Ok(explained), true) => output::print_json(serde_json::to_string_pretty(&explained.json())),
        (Ok(explained), false) => output::print(&explained.text()),
        (Err(problems), true) => {
            output::print(&format!("{}\n", json!({ "refused": problems.to_string() }))).and(Ok(REFUSED))
        }
        (Err(problems), false) => Err(problems),
    }
}

struct Explained {
    compiled: Compiled,
    command: Vec<OsString>,
    directory: PathBuf,
}

fn resolve(matches: &ArgMatches) -> Result<Explained, Problems> {
    let mut command = command_line::command(matches)?;
    let names_file = command_line::bare_words(matches)
        .iter()
        .any(|word| Path::new(word).extension().is_some_and(|end| end == "toml"));
    let file = match command.is_empty() {
        true => sources::default_file(),
        false => names_file.then(|| command.remove(0).into()),
    };
    let is_named_module = file.is_none() && command.first().is_some_and(wasm::is_module);
    let input = if file.is_some() { Input::of_file(file) } else { Input::of_command(&command) };
    let compiled = sources::compile(&input, matches, Purpose::Later)?;
    if !compiled.notes.absent.is_empty() {
        let mut problems = Problems::default();
        problems.extend(compiled.notes.absent);
        return Err(problems);
    }
    output::warn(porta_policy::warnings(&compiled));
    // A module on the command line is the policy's command too.
    command.splice(0..is_named_module.into(), compiled.policy.command.iter().map(OsString::from));
    Ok(Explained { directory: run::working_directory(&compiled, &current_directory()?), compiled, command })
}

impl Explained {
    fn presets(&self) -> String {
        let mut seen = HashSet::new();
        let presets: Vec<_> = self.compiled.notes.presets.iter().filter(|name| seen.insert(*name)).cloned().collect();
        if presets.is_empty() { "default".into() } else { presets.join(", ") }
    }

    fn state(&self) -> PathBuf {
        let Compiled { roots, notes, .. } = &self.compiled;
        notes.state.as_ref().map_or_else(|| roots.state.to_path_buf(), |place| roots.bind(place))
    }

    fn text(&self) -> String {
        let Compiled { roots, policy, notes, .. } = &self.compiled;
        let mut lines = vec![
            format!("$PROJECT is {}", Printable(&*roots.project)),
            format!("$HOME is {}", Printable(&*roots.home)),
            format!("$STATE is {}", Printable(self.state())),
            format!("starts in {}", Printable(&self.directory)),
            format!("preset {}", self.presets()),
        ];
        let words: Vec<_> = self.command.iter().map(|word| Quoted(word).to_string()).collect();
        lines.extend((!words.is_empty()).then(|| format!("runs {}", words.join(" "))));
        lines.push(String::new());
        let rules = text::policy(policy).into_iter().filter(|(_, subject)| *subject != porta_policy::Subject::Command);
        lines.extend(rules.map(|(line, subject)| {
            format!("{line:<59} {}", notes.origins.get(&subject).map_or("built in".into(), ToString::to_string))
        }));
        lines.join("\n") + "\n"
    }

    fn json(&self) -> Value {
        let Compiled { roots, policy, target, notes } = &self.compiled;
        let paths = |effect| {
            let rules = policy.files.iter().filter(move |rule| rule.effect == effect);
            let rules = rules.filter(|rule| target.system.platform().takes(rule.only));
            rules.map(|rule| roots.bind(&rule.place).display().to_string()).collect::<Vec<_>>()
        };
        let limit = |limit| policy.limits.get(&limit).copied().unwrap_or(0);
        let (mode, allow, listen) = match &policy.network {
            Network::Open => ("open", Vec::new(), Vec::new()),
            Network::Proxy(proxy) => {
                let local = proxy.host_ports.iter().map(|port| format!("localhost:{port}"));
                (
                    "proxy",
                    proxy.allow.iter().map(ToString::to_string).chain(local).collect(),
                    proxy.published.iter().collect(),
                )
            }
            Network::None => ("none", Vec::new(), Vec::new()),
            Network::Ports { connect, bind } => {
                ("allowlist", connect.iter().map(|port| format!("*:{port}")).collect(), bind.iter().collect())
            }
        };
        let proxy = policy.network.proxy();
        let deny: Vec<_> = proxy.iter().flat_map(|proxy| &proxy.deny).map(ToString::to_string).collect();
        let credentials = proxy.iter().flat_map(|proxy| &proxy.credentials).map(|(name, credential)| {
            let hosts: Vec<_> =
                credential.bindings.iter().map(|binding| format!("{}{}", binding.host, binding.path)).collect();
            json!({ "name": name, "from": text::credential_source(&credential.source), "hosts": hosts })
        });
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        let mounts = notes
            .mounts
            .iter()
            .map(|(path, writable)| format!("{}{}", path.display(), if *writable { "" } else { ":ro" }));
        json!({
            "command": words.first(),
            "args": words.get(1..).unwrap_or_default(),
            "state_dir": self.state().to_string_lossy(),
            "working_dir": self.directory.to_string_lossy(),
            "mounts": mounts.collect::<Vec<_>>(),
            "reads": policy.reads,
            "allow_read": paths(Effect::Read),
            "network": { "mode": mode, "allow": allow, "deny": deny },
            "credentials": credentials.collect::<Vec<_>>(),
            "listen": listen,
            "unix_sockets": paths(Effect::Socket),
            "devices": paths(Effect::Device),
            "private_tmp": policy.private_tmp,
            "timeout_seconds": limit(Limit::Timeout),
            "limits": {
                "cpu_seconds": limit(Limit::MaxCpu),
                "processes": limit(Limit::MaxProcs),
                "file_size_mib": limit(Limit::MaxFileSize),
                "memory_mib": limit(Limit::MaxMemoryMb),
            },
            "preset": self.presets(),
            "closed": {
                "read": paths(Effect::Close),
                "protect": policy.protected_names.iter().cloned().chain(paths(Effect::Protect)).collect::<Vec<_>>(),
                "repository": policy.repository_names,
                "unix": policy.denied_sockets,
            },
            "accepted_gaps": policy.accepted_gaps.iter().copied().map(Gap::name).collect::<Vec<_>>(),
            "enforcement": match target.system {
                System::Macos => "Seatbelt on macos".into(),
                linux => format!("Landlock ABI {}, seccomp and namespaces on {}", target.landlock_abi, linux.name()),
            },
        })
    }
}
