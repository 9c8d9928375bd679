//! Every setting, once: its flag, its keys in porta.toml and in presets, and how its value is read.

use porta_plan::wasm::Budget;
use porta_plan::{Limit, StateFile};

use super::{Entry, Init, Kind, Origin, Setting, hosts, values, wasm};
use crate::{Problem, Problems};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A flag with no value; a boolean in a file.
    Switch,
    One,
    /// Repeats as a flag; an array in a file.
    Many,
    /// Like `Many`, and one value may hold several with commas between.
    Commas,
    /// `NAME=VALUE` as a flag; a table in a file.
    Table,
    /// Repeats as a flag; `[[credentials]]` in a file.
    Credentials,
}

type Parser = fn(&str) -> Result<Option<Setting>, Problem>;

pub struct Key {
    pub flag: Option<&'static str>,
    pub short: Option<char>,
    /// The dotted key in porta.toml.
    pub in_project: Option<&'static str>,
    /// The dotted key in a preset.
    pub in_preset: Option<&'static str>,
    /// Whether a preset may have it under `[linux]` or `[macos]`.
    pub by_platform: bool,
    pub shape: Shape,
    pub value_name: &'static str,
    pub help: &'static str,
    parse: Parser,
}

const fn key(shape: Shape, value_name: &'static str, parse: Parser) -> Key {
    Key {
        flag: None,
        short: None,
        in_project: None,
        in_preset: None,
        by_platform: false,
        shape,
        value_name,
        help: "",
        parse,
    }
}

macro_rules! path_setting {
    ($variant:ident) => {
        |text| Ok(Some(Setting::$variant(values::path(text)?)))
    };
}

pub static KEYS: &[Key] = {
    use Shape::*;
    &[
        key(Many, "DIR[:ro]", values::mount)
            .flag("mount", "Let the command write DIR, or with :ro only read it")
            .short('v')
            .any_file("sandbox.mounts"),
        key(Many, "NAME|FILE", values::preset)
            .flag("preset", "Start from one of `porta presets`, a preset file, or `none`")
            .project("sandbox.preset")
            .preset("extends"),
        key(One, "open|home-closed|strict", values::read_policy)
            .flag("read-policy", "Read all but closed paths; or none of home either; or only mounts and system files")
            .any_file("sandbox.read-policy"),
        key(Many, "PATH", path_setting!(DenyRead))
            .flag("deny-read", "Close a path to reading and writing")
            .project("sandbox.deny-read")
            .preset("read.deny")
            .by_platform(),
        key(Many, "NAME", values::deny_name).preset("read.deny-names").by_platform(),
        key(Many, "PATH", path_setting!(InHome)).preset("read.home").by_platform(),
        key(Many, "PATH", path_setting!(Tool)).preset("read.tools").by_platform(),
        key(Many, "PATH", path_setting!(AllowRead))
            .flag("allow-read", "Let the command read a path, even a closed one")
            .any_file("sandbox.allow-read"),
        key(Many, "NAME|PATH", |text| Ok(Some(Setting::Protect(values::protected(text)?))))
            .flag("protect", "Keep a name unwritable at the root of each writable mount")
            .project("sandbox.protect")
            .preset("write.protect"),
        key(Many, "NAME|PATH", |text| Ok(Some(Setting::Unprotect(values::protected(text)?))))
            .flag("unprotect", "Lift a protected name, such as .vscode or .git/hooks")
            .any_file("sandbox.unprotect"),
        key(Many, "NAME", |text| Ok(Some(Setting::RepositoryName(values::name(text)?)))).preset("write.repository"),
        key(Many, "NAME", |text| Ok(Some(Setting::QuietName(values::name(text)?)))).preset("write.quiet"),
        key(One, "mounts|broker", values::protect_mode)
            .flag("protect-mode", "With broker, protected names cannot even be created, at some cost to each write")
            .any_file("sandbox.protect-mode"),
        key(Switch, "", |_| Ok(Some(Setting::Why)))
            .flag("why", "When the run ends, list what was refused and the flag that would allow it")
            .project("sandbox.why"),
        key(Switch, "", |_| Ok(Some(Setting::PrivateTmp)))
            .flag("private-tmp", "Give the run an empty /tmp of its own")
            .any_file("sandbox.private-tmp"),
        key(Table, "KEY=DIR", values::state)
            .flag("state", "Set a variable to a directory that only this project's sandboxed runs use")
            .any_file("state"),
        // No file may say this: a launch writes there from outside the sandbox.
        key(One, "DIR", path_setting!(StateDirectory))
            .flag("state-dir", "Keep those directories, and the presets' caches, beneath DIR"),
        key(Table, "DIR/NAME=PATH", |text| values::state_file(text, |path| values::path(path).map(StateFile::Link)))
            .preset("links"),
        key(Table, "DIR/NAME=PATH", |text| values::state_file(text, |path| values::path(path).map(StateFile::Copy)))
            .preset("copies"),
        key(Table, "DIR/NAME=TEXT", |text| values::state_file(text, |text| Ok(StateFile::Seed(text.into()))))
            .preset("seeds"),
        key(Many, "PATH", path_setting!(AllowDevice))
            .flag("allow-device", "Open a device, or a directory of devices")
            .any_file("sandbox.devices"),
        key(Switch, "", |_| Ok(Some(Setting::NoNet))).flag("no-net", "Close the network").any_file("sandbox.no-net"),
        key(Commas, "*:PORT|localhost:PORT", hosts::allow_net)
            .flag("allow-net", "Close the network but for TCP to this port, on every host or on this one")
            .any_file("sandbox.network"),
        key(Commas, "PORT", |text| Ok(Some(Setting::AllowBind(values::port(text)?))))
            .flag("allow-bind", "With --allow-net, let the command listen on a port")
            .any_file("sandbox.bind"),
        key(Commas, "PORT", |text| Ok(Some(Setting::Publish(values::port(text)?))))
            .flag("publish", "Give the run a network of its own, and show this port of it on your loopback")
            .any_file("sandbox.publish"),
        key(Switch, "", |_| Ok(Some(Setting::LoopbackOnly)))
            .flag("loopback-only", "Close the network, and refuse any rule that leaves this machine")
            .any_file("sandbox.loopback-only"),
        key(Commas, "HOST[:PORT]", |text| Ok(Some(Setting::ProxyAllow(hosts::host_rule(text)?))))
            .flag("proxy-allow", "Reach only these hosts, through the proxy; *.example.com matches any depth")
            .any_file("proxy.allow"),
        key(Commas, "HOST[:PORT]", |text| Ok(Some(Setting::ProxyDeny(hosts::host_rule(text)?))))
            .flag("proxy-deny", "Never reach these hosts")
            .any_file("proxy.deny"),
        key(Commas, "HOST[:PORT]", |text| Ok(Some(Setting::ProxyQuiet(hosts::host_rule(text)?))))
            .any_file("proxy.quiet"),
        key(Switch, "", |_| Ok(Some(Setting::NamedHostsOnly)))
            .flag("named-hosts-only", "Reach no host that a rule does not name, even if none is named")
            .any_file("proxy.named-hosts-only"),
        key(One, "FILE", path_setting!(ProxyAudit))
            .flag("proxy-audit", "Append each of the proxy's decisions to FILE, as JSON lines")
            .any_file("proxy.audit"),
        key(Many, "HOST=ADDRESS:PORT", hosts::resolve)
            .flag("proxy-resolve", "Have the proxy reach HOST at this address")
            .any_file("proxy.resolve"),
        key(Many, "FILE", path_setting!(ProxyAuthority))
            .flag("proxy-ca", "Trust the certificate authorities in this PEM file too")
            .any_file("proxy.ca"),
        key(Credentials, "NAME=HOST[/PATH]", hosts::credential)
            .flag("credential", "Give the command a placeholder for your variable NAME, made real only for HOST")
            .any_file("credentials"),
        key(Many, "PATH", path_setting!(AllowUnix))
            .flag("allow-unix", "Open one Unix socket of the host")
            .any_file("sandbox.unix"),
        key(Many, "REGEX", values::deny_unix)
            .flag("deny-unix", "Keep the host sockets that match closed for the whole run, on any kernel")
            .project("sandbox.deny-unix")
            .preset("unix.deny"),
        key(Many, "PATH", path_setting!(LookupSocket)).preset("unix.lookup").by_platform(),
        key(Many, "PATH", path_setting!(CoverSockets)).preset("unix.cover").by_platform(),
        key(Table, "KEY=VALUE", values::env).flag("env", "Set a variable").short('e').any_file("env"),
        key(Many, "FILE", path_setting!(EnvFile))
            .flag("env-file", "Set the variables in a file of KEY=VALUE lines")
            .any_file("sandbox.env-file"),
        key(Commas, "NAME", |text| Ok(Some(Setting::EnvPass(values::variable(text)?))))
            .flag("env-pass", "Pass a variable of yours, if it is set")
            .any_file("sandbox.env-pass"),
        key(Table, "KEY[=VALUE]", values::secret)
            .flag("secret", "Set a variable whose value is never stored or shown; KEY alone takes yours")
            .any_file("secrets"),
        key(One, "SECONDS", |text| values::limit(Limit::Timeout, text))
            .flag(Limit::Timeout.name(), "End the run after this long; 0 is no limit")
            .any_file("sandbox.timeout"),
        key(One, "SECONDS", |text| values::limit(Limit::MaxCpu, text))
            .flag(Limit::MaxCpu.name(), "Limit the CPU time of each process")
            .any_file("sandbox.max-cpu"),
        key(One, "COUNT", |text| values::limit(Limit::MaxProcs, text))
            .flag(Limit::MaxProcs.name(), "Limit the run's processes and threads; 1 is the command alone")
            .any_file("sandbox.max-procs"),
        key(One, "MIB", |text| values::limit(Limit::MaxFileSize, text))
            .flag(Limit::MaxFileSize.name(), "Limit the size of each file written")
            .any_file("sandbox.max-file-size"),
        key(One, "MIB", |text| values::limit(Limit::MaxMemoryMb, text))
            .flag(Limit::MaxMemoryMb.name(), "Limit the memory of the whole run")
            .any_file("sandbox.max-memory-mb"),
        key(Commas, "NAME", values::gap)
            .flag("accept-gap", "Run even where the host cannot enforce this")
            .any_file("sandbox.accept-gap"),
        key(One, "TARGET", values::target).flag("target", "linux-x86_64, linux-aarch64 or macos [default: this host]"),
        key(Many, "TARGET", values::target).project("plan.targets"),
        key(One, "NUMBER", values::landlock_abi)
            .flag("landlock-abi", "The oldest Landlock ABI that the plan runs on [default: this host's]")
            .project("plan.landlock-abi"),
        key(One, "ai-agent|worker|full", wasm::profile)
            .flag("profile", "WASM: the guest's capabilities, in place of its manifest's")
            .project("sandbox.profile"),
        key(Commas, "NAME", wasm::capability)
            .flag("capability", "WASM: add io, fs, fs.write, process, env, clock, random, net or exec")
            .project("sandbox.capabilities"),
        key(One, "FILE", wasm::manifest)
            .flag("manifest", "WASM: the manifest [default: NAME.manifest.json beside NAME.wasm]")
            .project("runtime.manifest"),
        key(One, "EXPORT", wasm::entry).flag("entry", "WASM: where a module starts").project("runtime.entry"),
        key(One, "no|on-failure|always", wasm::restart)
            .flag("restart", "WASM: start the guest again, three times at most")
            .project("sandbox.restart"),
        key(One, "COUNT", |text| wasm::budget(Budget::StepLimit, text))
            .flag(Budget::StepLimit.name(), "WASM: limit the guest's instructions")
            .project("sandbox.step-limit"),
        key(One, "COUNT", |text| wasm::budget(Budget::MaxMemory, text))
            .flag(Budget::MaxMemory.name(), "WASM: limit all of the guest's memories and tables, in pages of 64 KiB")
            .project("sandbox.max-memory"),
        key(Commas, "COMMAND", wasm::command)
            .flag("allow-exec", "serve: let porta.exec start this command")
            .project("sandbox.allow-exec"),
        key(One, "SECONDS", |text| wasm::budget(Budget::CommandTimeout, text))
            .flag(Budget::CommandTimeout.name(), "serve: end a porta.exec after this long [default: 120]")
            .project("sandbox.command-timeout"),
        key(One, "SECONDS", |text| wasm::budget(Budget::ToolTimeout, text))
            .flag(Budget::ToolTimeout.name(), "serve: end any other call after this long [default: 300]")
            .project("sandbox.tool-timeout"),
        key(Switch, "", wasm::guards).flag("guards", "serve: stop a client that repeats itself or keeps failing"),
        key(One, "COUNT", |text| wasm::budget(Budget::MaxCalls, text))
            .flag(Budget::MaxCalls.name(), "serve: turn the guards on, and stop after this many calls [default: 60]")
            .project("guards.max-calls"),
        key(One, "native|wasm", wasm::runtime).project("runtime.type"),
        key(One, "PROGRAM", wasm::program).project("runtime.command"),
        key(One, "FILE", wasm::module).project("runtime.wasm"),
        key(Many, "ARGUMENT", |text| Ok(Some(Setting::Argument(values::argument(text)?)))).project("args"),
        key(Many, "NAME", |text| Ok(Some(Setting::Init(Init::Detect(values::name(text)?))))).preset("init.detect"),
        key(One, "PROGRAM", |text| Ok(Some(Setting::Init(Init::Command(values::program(text)?)))))
            .preset("init.command"),
        key(Many, "ARGUMENT", |text| Ok(Some(Setting::Init(Init::Argument(values::argument(text)?)))))
            .preset("init.args"),
    ]
};

impl Key {
    const fn flag(self, flag: &'static str, help: &'static str) -> Self {
        Self { flag: Some(flag), help, ..self }
    }

    const fn short(self, short: char) -> Self {
        Self { short: Some(short), ..self }
    }

    const fn project(self, dotted: &'static str) -> Self {
        Self { in_project: Some(dotted), ..self }
    }

    const fn preset(self, dotted: &'static str) -> Self {
        Self { in_preset: Some(dotted), ..self }
    }

    const fn any_file(self, dotted: &'static str) -> Self {
        self.project(dotted).preset(dotted)
    }

    const fn by_platform(self) -> Self {
        Self { by_platform: true, ..self }
    }

    pub fn in_file(&self, kind: Kind) -> Option<&'static str> {
        if kind == Kind::Preset { self.in_preset } else { self.in_project }
    }

    /// The flag as people type it.
    pub fn spelling(&self) -> String {
        self.short.map_or_else(|| format!("--{}", self.flag.unwrap_or_default()), |short| format!("-{short}"))
    }

    pub fn takes_numbers(&self) -> bool {
        matches!(self.value_name, "PORT" | "SECONDS" | "COUNT" | "MIB" | "NUMBER")
    }

    pub fn holds_secrets(&self) -> bool {
        self.in_project == Some("secrets")
    }

    pub(super) fn read(&self, value: &str, origin: &Origin, entries: &mut Vec<Entry>, problems: &mut Problems) {
        let mut read = |item: Result<&str, Problem>| match item.and_then(self.parse) {
            Ok(setting) => entries.extend(setting.map(|setting| Entry { setting, origin: origin.clone() })),
            Err(problem) => problems.push(problem.at(origin)),
        };
        match (self.shape == Shape::Commas).then(|| values::list(value)) {
            None => read(Ok(value)),
            Some(Ok(items)) => items.into_iter().map(Ok).for_each(read),
            Some(Err(problem)) => read(Err(problem)),
        }
    }
}
