//! The text of a plan, made for `git diff`: one rule a line, in a stable order, with none of the machine's paths.

mod linux;
pub mod parse;
mod wasm;

use std::fmt::{self, Write};
use std::mem::ManuallyDrop;

use porta_plan::macos::Macos;
use porta_plan::{CredentialSource, Lowering, Manner, Platform, Printable, Proxy, System, Word};
use porta_plan::{Effect, EnvRule, FileRule, Fresh, Lookup, Network, Plan, Policy, Quoted, StateFile};

use crate::{Subject, Target, lower};
pub(crate) use linux::refused_on_every_host;

pub const VERSION: &str = "1";

/// Takes a line, and a way to get what `porta explain` finds its origin by.
type Add<'a> = &'a mut dyn FnMut(fmt::Arguments<'_>, &dyn Fn() -> Subject);

pub fn plan(plan: &Plan) -> String {
    whole(&plan.policy, &plan.lowering)
}

/// The text of the plan that `target` would get.
pub fn lowered(policy: &Policy, target: Target) -> String {
    // Never freed: a process prints a plan or two, and ends.
    whole(policy, &ManuallyDrop::new(lower::unassembled(policy, target)))
}

fn whole(policy: &Policy, lowering: &Lowering) -> String {
    let mut text = head_and_policy(policy, Target::of(lowering));
    text.reserve(4 * text.len());
    let _ = match lowering {
        Lowering::Linux(linux) => linux::write(&mut text, linux),
        Lowering::Macos(macos) => write_macos(&mut text, macos),
    };
    text
}

fn write_macos(out: &mut String, macos: &Macos) -> fmt::Result {
    out.push_str("\n[at launch]\n");
    macos.gaps.iter().try_for_each(|gap| writeln!(out, "gap {gap}"))?;
    macos.env.iter().for_each(|rule| env_rule(rule, &mut |line, _| _ = writeln!(out, "{line}")));
    macos.files.iter().try_for_each(|rule| writeln!(out, "{} {}", file_verb(rule), rule.place))?;
    let profiles = [("profile", Some(&macos.sbpl)), ("porta-proxy itself", macos.proxy.as_ref())];
    for (name, sbpl) in profiles.into_iter().filter_map(|(name, sbpl)| Some((name, sbpl?))) {
        writeln!(out, "\n[{name}]")?;
        sbpl.trim_start().lines().try_for_each(|line| writeln!(out, "{}", Printable(line)))?;
    }
    Ok(())
}

pub fn head_and_policy(policy: &Policy, target: Target) -> String {
    let mut text = format!("{}{VERSION}\ntarget {}\n", parse::FIRST_WORD, target.system.name());
    if target.system != System::Macos {
        let _ = writeln!(text, "landlock-abi {}", target.landlock_abi);
    }
    text.push_str("\n[policy]\n");
    each_rule(policy, &mut |line, _| _ = writeln!(text, "{line}"));
    policy.inert_git_config.iter().for_each(|key| _ = writeln!(text, "inert-git-config {}", Quoted(key)));
    text
}

pub fn policy(policy: &Policy) -> Vec<(String, Subject)> {
    let mut lines = Vec::new();
    each_rule(policy, &mut |line, subject| lines.push((line.to_string(), subject())));
    lines
}

fn each_rule(policy: &Policy, add: Add<'_>) {
    add(format_args!("reads {}", policy.reads.name()), &|| Subject::ReadPolicy);
    for rule in &policy.files {
        let subject = || Subject::File(rule.effect, rule.place.clone());
        add(format_args!("{} {}{}", file_verb(rule), rule.place, mark(rule.only)), &subject);
    }
    for (place, content) in &policy.state_files {
        add(format_args!("state-file {place} {}", state_file(content)), &|| Subject::StateFile(place.clone()));
    }
    for closed in &policy.closed_names {
        let subject = || Subject::ClosedName(closed.name.clone());
        add(format_args!("close-name {}{}", Quoted(&closed.name), mark(closed.only)), &subject);
    }
    for place in &policy.sources {
        add(format_args!("protect-source {place}"), &|| Subject::File(Effect::Protect, place.clone()));
    }
    for name in &policy.protected_names {
        add(format_args!("protect-name {}", Quoted(name)), &|| Subject::Name(name.clone()));
    }
    for name in &policy.repository_names {
        add(format_args!("protect-in-git {}", Quoted(name)), &|| Subject::RepositoryName(name.clone()));
    }
    for name in &policy.quiet_names {
        add(format_args!("quiet-name {}", Quoted(name)), &|| Subject::QuietName(name.clone()));
    }
    add(format_args!("protect-mode {}", policy.protect_mode.name()), &|| Subject::ProtectMode);
    if policy.explains {
        add(format_args!("why"), &|| Subject::Why);
    }
    add(format_args!("tmp {}", if policy.private_tmp { "private" } else { "host" }), &|| Subject::PrivateTmp);
    match &policy.network {
        Network::Open => add(format_args!("network open"), &|| Subject::NoNet),
        Network::None => add(format_args!("network none"), &|| Subject::NoNet),
        Network::Proxy(rules) => proxy(rules, add),
        Network::Ports { connect, bind } => {
            add(format_args!("network ports"), &|| Subject::NoNet);
            connect.iter().for_each(|&port| add(format_args!("network connect *:{port}"), &|| Subject::Connect(port)));
            bind.iter().for_each(|&port| add(format_args!("network bind {port}"), &|| Subject::Bind(port)));
        }
    }
    for pattern in &policy.denied_sockets {
        add(format_args!("deny-sockets {}", Quoted(pattern)), &|| Subject::DeniedSockets(pattern.clone()));
    }
    for (&limit, value) in &policy.limits {
        add(format_args!("limit {} {value}", limit.name()), &|| Subject::Limit(limit));
    }
    for &gap in &policy.accepted_gaps {
        add(format_args!("accept-gap {gap}"), &|| Subject::Gap(gap));
    }
    policy.env.iter().for_each(|rule| env_rule(rule, add));
    policy.wasm.iter().for_each(|rules| wasm::each_rule(rules, add));
    if !policy.command.is_empty() {
        let words: Vec<_> = policy.command.iter().map(|word| Quoted(word).to_string()).collect();
        add(format_args!("command {}", words.join(" ")), &|| Subject::Command);
    }
}

fn proxy(proxy: &Proxy, add: Add<'_>) {
    add(format_args!("network proxy"), &|| Subject::NoNet);
    proxy.allow.iter().for_each(|rule| add(format_args!("proxy allow {rule}"), &|| Subject::Allow(rule.clone())));
    proxy.deny.iter().for_each(|rule| add(format_args!("proxy deny {rule}"), &|| Subject::Deny(rule.clone())));
    proxy.quiet.iter().for_each(|rule| add(format_args!("proxy quiet {rule}"), &|| Subject::Quiet(rule.clone())));
    proxy
        .resolve
        .iter()
        .for_each(|(rule, to)| add(format_args!("proxy resolve {rule} {to}"), &|| Subject::Resolve(rule.clone())));
    proxy
        .authorities
        .iter()
        .for_each(|place| add(format_args!("proxy ca {place}"), &|| Subject::Authority(place.clone())));
    proxy.audit.iter().for_each(|place| add(format_args!("proxy audit {place}"), &|| Subject::Audit));
    proxy
        .host_ports
        .iter()
        .for_each(|&port| add(format_args!("network connect localhost:{port}"), &|| Subject::HostPort(port)));
    proxy.published.iter().for_each(|&port| add(format_args!("network publish {port}"), &|| Subject::Publish(port)));
    for (name, credential) in &proxy.credentials {
        let source = format!("from {}", credential_source(&credential.source));
        let Manner { is_optional, is_stable, prefix } = &credential.manner;
        let prefix = (!prefix.is_empty()).then(|| format!("prefix {}", Quoted(prefix)));
        let manner = [is_optional.then(|| "optional".into()), is_stable.then(|| "stable".into()), prefix];
        let bindings =
            credential.bindings.iter().map(|binding| format!("to {}{}", binding.host, Printable(&binding.path)));
        for line in [source].into_iter().chain(manner.into_iter().flatten()).chain(bindings) {
            add(format_args!("credential {} {line}", Quoted(name)), &|| Subject::Credential(name.clone()));
        }
    }
}

pub(crate) fn state_file(content: &StateFile) -> String {
    match content {
        StateFile::Link(target) => format!("link {target}"),
        StateFile::Copy(source) => format!("copy {source}"),
        StateFile::Seed(text) => format!("seed {}", Quoted(text)),
    }
}

pub fn credential_source(source: &CredentialSource) -> String {
    let word = |word: &Word| match word {
        Word::Text(text) if text.starts_with("path:") || text.starts_with("text:") => format!(" text:{}", Quoted(text)),
        Word::Text(text) => format!(" {}", Quoted(text)),
        Word::Path(place) => format!(" path:{place}"),
    };
    match source {
        CredentialSource::Env(name) => format!("env {}", Quoted(name)),
        CredentialSource::File(place) => format!("file {place}"),
        CredentialSource::Command(words) => format!("command{}", words.iter().map(word).collect::<String>()),
        CredentialSource::Keychain { service, account: None } => format!("keychain {}", Quoted(service)),
        CredentialSource::Keychain { service, account: Some(account) } => {
            format!("keychain {} {}", Quoted(service), Quoted(account))
        }
    }
}

pub fn effect(effect: Effect) -> &'static str {
    match effect {
        Effect::Device => "device",
        Effect::ReadOnly => "read-only",
        Effect::Write => "write",
        Effect::Fresh(Fresh::Dev | Fresh::Proc) => "private-read-only",
        Effect::Fresh(Fresh::Pts | Fresh::Shm | Fresh::Tmp) => "private",
        Effect::Read => "read",
        Effect::System => "system",
        Effect::Unlisted => "unlisted",
        Effect::Socket => "socket",
        Effect::Repositories => "protect-repositories",
        Effect::Protect => "protect",
        Effect::Close => "close",
        Effect::HideSockets => "cover-sockets",
    }
}

/// The word for each kind of file rule that a policy can hold.
const FILE_VERBS: [(Effect, Lookup, &str); 13] = [
    (Effect::Device, Lookup::Required, "device"),
    (Effect::ReadOnly, Lookup::Required, "read-only"),
    (Effect::Write, Lookup::Required, "write"),
    (Effect::Write, Lookup::Made, "state"),
    (Effect::Read, Lookup::Optional, "read"),
    (Effect::Socket, Lookup::Required, "socket"),
    (Effect::Protect, Lookup::Follow, "protect"),
    (Effect::Close, Lookup::Follow, "close"),
    (Effect::HideSockets, Lookup::Follow, "cover-sockets"),
    (Effect::System, Lookup::Follow, "system"),
    (Effect::Device, Lookup::Link, "device-link"),
    (Effect::Read, Lookup::Link, "read-link"),
    (Effect::Socket, Lookup::Follow, "lookup-socket"),
];

fn mark(only: Option<Platform>) -> &'static str {
    match only {
        None => "",
        Some(Platform::Linux) => " only=linux",
        Some(Platform::Macos) => " only=macos",
    }
}

fn file_verb(rule: &FileRule) -> &'static str {
    let verb = FILE_VERBS.iter().find(|(effect, lookup, _)| (*effect, *lookup) == (rule.effect, rule.lookup));
    verb.map_or(effect(rule.effect), |(.., verb)| verb)
}

fn env_rule(rule: &EnvRule, add: Add<'_>) {
    let mut variable = |verb, name: &String, rest: &dyn fmt::Display| {
        add(format_args!("env {verb} {}{rest}", Quoted(name)), &|| Subject::Variable(name.clone()))
    };
    match rule {
        EnvRule::Pass(name) => variable("pass", name, &""),
        EnvRule::PassPrefix(name) => variable("pass", name, &"*"),
        EnvRule::Set { name, value } => variable("set", name, &format_args!("={}", Quoted(value))),
        EnvRule::Path { name, prefix, place } if prefix.is_empty() => variable("path", name, &format_args!(" {place}")),
        EnvRule::Path { name, prefix, place } => variable("path", name, &format_args!(" {} {place}", Quoted(prefix))),
        EnvRule::Secret(name) => variable("secret", name, &" from-env"),
        EnvRule::LiteralSecret(name) => variable("secret", name, &" literal"),
        EnvRule::File { place, lookup } => {
            let kind = if *lookup == Lookup::Follow { "stream" } else { "file" };
            add(format_args!("env {kind} {place}"), &|| Subject::EnvFile(place.clone()))
        }
    }
}
