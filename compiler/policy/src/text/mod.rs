//! The text of a plan, made for `git diff`: one rule a line, in a stable order, with none of the machine's paths.

pub mod parse;

use std::collections::HashSet;

use porta_plan::linux::{Answer, Broker, Condition, Confinement, Linux, Refusal, Ruleset, rights};
use porta_plan::{CredentialSource, Printable, Proxy, Word};
use porta_plan::{Effect, EnvRule, FileRule, Fresh, Gap, Lookup, Network, Plan, Policy, Quoted, codec};

use crate::Subject;

/// A line, and what `porta explain` finds its origin by.
pub type Line = (String, Option<Subject>);

pub fn plan(plan: &Plan) -> String {
    let linux = &plan.linux;
    let all = [&linux.with_namespaces, &linux.without_namespaces, &linux.without_broker].map(confinement);
    let sets = all.each_ref().map(|lines| lines.iter().collect::<HashSet<_>>());
    let only = |index: usize, shared: bool| {
        all[index]
            .iter()
            .filter(|line| sets.iter().all(|set| set.contains(line)) == shared)
            .cloned()
            .collect::<Vec<_>>()
    };
    let sections = [
        ("on every host", only(0, true)),
        ("with namespaces", [mounts(linux), only(0, false)].concat()),
        ("without namespaces", only(1, false)),
        ("without namespaces or the broker", [launch_gaps(), only(2, false)].concat()),
        ("porta-proxy itself", linux.proxy.as_ref().map(confinement).unwrap_or_default()),
    ];
    let sections = sections.iter().filter(|(_, lines)| !lines.is_empty());
    let sections: String = sections.map(|(name, lines)| format!("\n[{name}]\n{}\n", lines.join("\n"))).collect();
    head_and_policy(plan) + &sections
}

pub fn head_and_policy(plan: &Plan) -> String {
    let Plan { policy, linux, .. } = plan;
    let head = [
        format!("porta-plan {}", codec::VERSION),
        format!("target {}", linux.arch.target()),
        format!("landlock-abi {}", linux.landlock_abi),
    ];
    let mut rules: Vec<_> = self::policy(policy).into_iter().map(|(line, _)| line).collect();
    rules.extend(policy.inert_git_config.iter().map(|key| format!("inert-git-config {}", Quoted(key))));

    format!("{}\n\n[policy]\n{}\n", head.join("\n"), rules.join("\n"))
}

pub(crate) fn refused_on_every_host(linux: &Linux) -> impl Iterator<Item = String> {
    let others = [&linux.without_namespaces, &linux.without_broker].map(|other| &other.seccomp.refusals);
    let shared =
        linux.with_namespaces.seccomp.refusals.iter().filter(move |one| others.iter().all(|other| other.contains(one)));
    shared.map(refusal).chain([X32.into()])
}

const X32: &str = "seccomp refuse x32 ENOSYS";

pub fn policy(policy: &Policy) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut add = |line: String, subject: Subject| lines.push((line, Some(subject)));
    add(format!("reads {}", policy.reads.name()), Subject::ReadPolicy);
    for rule in &policy.files {
        add(file_rule(rule), Subject::File(rule.effect, rule.place.clone()));
    }
    for place in &policy.sources {
        add(format!("protect-source {place}"), Subject::File(Effect::Protect, place.clone()));
    }
    for name in &policy.protected_names {
        add(format!("protect-name {}", Quoted(name)), Subject::Name(name.clone()));
    }
    for name in &policy.repository_names {
        add(format!("protect-in-git {}", Quoted(name)), Subject::RepositoryName(name.clone()));
    }
    add(format!("protect-mode {}", policy.protect_mode.name()), Subject::ProtectMode);
    if policy.explains {
        add("why".into(), Subject::Why);
    }
    add(format!("tmp {}", if policy.private_tmp { "private" } else { "host" }), Subject::PrivateTmp);
    match &policy.network {
        Network::Open => add("network open".into(), Subject::NoNet),
        Network::None => add("network none".into(), Subject::NoNet),
        Network::Proxy(rules) => proxy(rules, &mut add),
        Network::Ports { connect, bind } => {
            add("network ports".into(), Subject::NoNet);
            connect.iter().for_each(|&port| add(format!("network connect *:{port}"), Subject::Connect(port)));
            bind.iter().for_each(|&port| add(format!("network bind {port}"), Subject::Bind(port)));
        }
    }
    for pattern in &policy.denied_sockets {
        add(format!("deny-sockets {}", Quoted(pattern)), Subject::DeniedSockets(pattern.clone()));
    }
    for (&limit, value) in &policy.limits {
        add(format!("limit {} {value}", limit.name()), Subject::Limit(limit));
    }
    for &gap in &policy.accepted_gaps {
        add(format!("accept-gap {gap}"), Subject::Gap(gap));
    }
    lines.extend(policy.env.iter().map(env_rule));
    if !policy.command.is_empty() {
        let words: Vec<_> = policy.command.iter().map(|word| Quoted(word).to_string()).collect();
        lines.push((format!("command {}", words.join(" ")), Some(Subject::Command)));
    }
    lines
}

fn proxy(proxy: &Proxy, add: &mut impl FnMut(String, Subject)) {
    add("network proxy".into(), Subject::NoNet);
    proxy.allow.iter().for_each(|rule| add(format!("proxy allow {rule}"), Subject::Allow(rule.clone())));
    proxy.deny.iter().for_each(|rule| add(format!("proxy deny {rule}"), Subject::Deny(rule.clone())));
    proxy
        .resolve
        .iter()
        .for_each(|(rule, to)| add(format!("proxy resolve {rule} {to}"), Subject::Resolve(rule.clone())));
    proxy.authorities.iter().for_each(|place| add(format!("proxy ca {place}"), Subject::Authority(place.clone())));
    proxy.audit.iter().for_each(|place| add(format!("proxy audit {place}"), Subject::Audit));
    proxy.host_ports.iter().for_each(|&port| add(format!("network connect localhost:{port}"), Subject::HostPort(port)));
    proxy.published.iter().for_each(|&port| add(format!("network publish {port}"), Subject::Publish(port)));
    for (name, credential) in &proxy.credentials {
        let source = format!("from {}", credential_source(&credential.source));
        let bindings =
            credential.bindings.iter().map(|binding| format!("to {}{}", binding.host, Printable(&binding.path)));
        for line in [source].into_iter().chain(bindings) {
            add(format!("credential {} {line}", Quoted(name)), Subject::Credential(name.clone()));
        }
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
        Effect::Socket => "socket",
        Effect::Repositories => "protect-repositories",
        Effect::Protect => "protect",
        Effect::Close => "close",
        Effect::HideSockets => "cover-sockets",
    }
}

/// The word for each kind of file rule that a policy can hold.
const FILE_VERBS: [(Effect, Lookup, &str); 11] = [
    (Effect::Device, Lookup::Required, "device"),
    (Effect::ReadOnly, Lookup::Required, "read-only"),
    (Effect::Write, Lookup::Required, "write"),
    (Effect::Read, Lookup::Optional, "read"),
    (Effect::Socket, Lookup::Required, "socket"),
    (Effect::Protect, Lookup::Follow, "protect"),
    (Effect::Close, Lookup::Follow, "close"),
    (Effect::HideSockets, Lookup::Follow, "cover-sockets"),
    (Effect::Device, Lookup::Link, "device-link"),
    (Effect::Read, Lookup::Link, "read-link"),
    (Effect::Socket, Lookup::Follow, "lookup-socket"),
];

fn file_rule(rule: &FileRule) -> String {
    let verb = FILE_VERBS.iter().find(|(effect, lookup, _)| (*effect, *lookup) == (rule.effect, rule.lookup));
    format!("{} {}", verb.map_or(effect(rule.effect), |(.., verb)| verb), rule.place)
}

fn env_rule(rule: &EnvRule) -> Line {
    let (line, name) = match rule {
        EnvRule::File { place, lookup } => {
            return (
                format!("env {} {place}", if *lookup == Lookup::Follow { "stream" } else { "file" }),
                Some(Subject::EnvFile(place.clone())),
            );
        }
        EnvRule::Pass(name) => (format!("env pass {}", Quoted(name)), name),
        EnvRule::PassPrefix(name) => (format!("env pass {}*", Quoted(name)), name),
        EnvRule::Set { name, value } => (format!("env set {}={}", Quoted(name), Quoted(value)), name),
        EnvRule::Secret(name) => (format!("env secret {} from-env", Quoted(name)), name),
        EnvRule::LiteralSecret(name) => (format!("env secret {} literal", Quoted(name)), name),
    };
    (line, Some(Subject::Variable(name.clone())))
}

fn mounts(linux: &Linux) -> Vec<String> {
    let namespaces = linux.namespaces.iter().map(|namespace| format!("namespace {namespace:?}").to_lowercase());
    let mut lines: Vec<_> = namespaces.chain(["mount read-only /".into()]).collect();
    for rule in linux.mounts.iter().filter(|rule| rule.effect != Effect::System) {
        let if_absent = match (rule.effect, rule.lookup) {
            (Effect::Fresh(_) | Effect::Repositories, _) => "",
            (Effect::Protect, _) => " if-absent=hold",
            (Effect::Close, _) => " if-absent=watch",
            (_, Lookup::Required) => " if-absent=refuse",
            _ => " if-absent=skip",
        };
        lines.push(format!("mount {}{if_absent}", file_rule(rule)));
    }
    if linux.hide_bound_sockets {
        lines.push("mount cover-sockets $XDG_RUNTIME_DIR if-absent=skip".into());
        lines.push("mount cover-bound-sockets".into());
    }
    lines
}

fn launch_gaps() -> Vec<String> {
    let gaps = [Gap::ClosedPaths, Gap::ProtectedNames, Gap::ReadOnlyMounts];
    gaps.map(|gap| format!("gap {gap} if-inside-writable")).into()
}

fn confinement(confinement: &Confinement) -> Vec<String> {
    let Confinement { gaps, landlock, seccomp, broker } = confinement;
    let mut lines: Vec<_> = gaps.iter().map(|gap| format!("gap {gap}")).chain(ruleset(landlock)).collect();
    lines.extend(["seccomp kill other-architectures".into(), X32.into()]);
    lines.extend(seccomp.refusals.iter().map(refusal));
    if let Some(Broker { duties, landlock }) = broker {
        let named =
            [(duties.writes, "writes"), (duties.host, "host"), (duties.network, "network"), (duties.explains, "why")];
        lines.extend(named.iter().filter(|(has, _)| *has).map(|(_, name)| format!("broker duty {name}")));
        lines.extend(ruleset(landlock).iter().map(|line| format!("broker {line}")));
    }
    lines
}

fn ruleset(landlock: &Ruleset) -> Vec<String> {
    let mut lines = Vec::new();
    for (verb, bits, names) in
        [("handle", landlock.handled_fs, FS), ("handle", landlock.handled_net, NET), ("scope", landlock.scopes, SCOPES)]
    {
        lines.extend((bits != 0).then(|| format!("landlock {verb} {}", bit_names(bits, names))));
    }
    lines.extend(landlock.paths.iter().map(|grant| {
        let around = if grant.around_closed { " around-closed" } else { "" };
        let unless = if grant.unless_guarded { " read-only-if-guarded" } else { "" };
        format!("landlock allow {} {}{around}{unless}", grant.place, bit_names(grant.rights, FS))
    }));
    let ports = landlock.ports.iter();
    lines.extend(ports.map(|grant| format!("landlock allow port {} {}", grant.port, bit_names(grant.rights, NET))));
    lines
}

type BitNames = &'static [(u64, &'static str)];

const FS: BitNames = &[
    (rights::EXECUTE, "execute"),
    (rights::READ_FILE, "read"),
    (rights::READ_DIR, "list"),
    (rights::WRITE_FILE, "write"),
    (rights::TRUNCATE, "truncate"),
    (rights::MAKE, "make"),
    (rights::REMOVE, "remove"),
    (rights::REFER, "move"),
    (rights::MAKE_DEVICE, "make-device"),
    (rights::IOCTL_DEV, "ioctl"),
    (rights::RESOLVE_UNIX, "connect-unix"),
];
const NET: BitNames = &[
    (rights::BIND_TCP, "bind-tcp"),
    (rights::CONNECT_TCP, "connect-tcp"),
    (rights::BIND_UDP, "bind-udp"),
    (rights::SEND_UDP, "send-udp"),
];
const SCOPES: BitNames = &[(rights::SCOPE_ABSTRACT_SOCKETS, "abstract-sockets"), (rights::SCOPE_SIGNALS, "signals")];

fn bit_names(bits: u64, names: BitNames) -> String {
    names.iter().filter(|(bit, _)| bits & bit != 0).map(|(_, name)| *name).collect::<Vec<_>>().join(",")
}

fn refusal(refusal: &Refusal) -> String {
    let condition = |&Condition { argument, mask, equal, value }: &Condition| {
        let mask = if mask == u32::MAX { String::new() } else { format!("&{mask:#x}") };
        format!(" arg{argument}{mask}{}{value:#x}", if equal { "==" } else { "!=" })
    };
    let when: String = refusal.when.iter().map(condition).collect();
    let call = format!("{}{when}", Quoted(&refusal.syscall));
    match refusal.answer {
        Answer::Fail(errno) => format!("seccomp refuse {call} {errno:?}"),
        Answer::Pretend => format!("seccomp pretend {call}"),
        Answer::Broker => format!("seccomp broker {call}"),
    }
}
