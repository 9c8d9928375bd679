//! Reads the policy back from the text of a plan. The lowerings are made from it, so they are not read.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use pest::Parser;
use porta_plan::{ClosedName, Manner, Platform, Printable, ProtectMode, Proxy, ReadPolicy, Root, StateFile, Word};
use porta_plan::{Credential, CredentialSource, EnvRule, FileRule, Gap, Limit, Lookup, Network, Place, Policy};

use crate::Problem;
use crate::diff::Side;
use crate::source::{binding, host_rule};

#[derive(pest_derive::Parser)]
#[grammar = "../../grammar/plan.pest"]
struct Grammar;

pub const FIRST_WORD: &str = "porta-plan ";

/// `name` is what messages and origins call the file. With several targets, each holds the same policy.
pub fn side(name: &str, text: &str) -> Result<Side, Problem> {
    let fault = |number: usize, what: &str| {
        Problem::new(format!("{name}:{number}: {what}")).help("write it again with `porta compile --lock`")
    };
    let (mut policies, mut side, mut section) = (Vec::<Policy>::new(), Side::default(), "");
    let (mut numbers, mut lines_on_every_host) = (HashMap::new(), Vec::new());
    for (number, line) in
        (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty())
    {
        if let Some(version) = line.strip_prefix(FIRST_WORD) {
            if version != super::VERSION {
                return Err(fault(number, "this porta does not know that format version"));
            }
            policies.push(Policy::default());
            section = "";
            continue;
        }
        let policy = policies.last_mut().ok_or_else(|| fault(number, "this is not the text of a plan"))?;
        match section {
            _ if line.starts_with('[') => section = line,
            "" => {
                side.landlock_abi =
                    line.strip_prefix("landlock-abi ").and_then(|abi| abi.parse().ok()).or(side.landlock_abi)
            }
            "[policy]" => {
                words(line).and_then(|words| add(policy, &words)).ok_or_else(|| fault(number, "this is not a rule"))?;
                numbers.entry(line).or_insert(number);
            }
            "[on every host]" => lines_on_every_host.push(line.to_owned()),
            _ => {}
        }
    }
    side.stored_calls = side.landlock_abi.map(|_| lines_on_every_host);
    policies.dedup();
    side.policy = match <[Policy; 1]>::try_from(policies) {
        Ok([policy]) if !numbers.is_empty() => policy,
        _ => return Err(fault(1, "it must hold one policy, the same for every target")),
    };
    let placed =
        super::policy(&side.policy).into_iter().filter_map(|(line, subject)| Some((subject, *numbers.get(&*line)?)));
    side.lines.extend(placed.map(|(subject, number)| (subject, format!("{}:{number}", Printable(name)))));
    Ok(side)
}

fn words(line: &str) -> Option<Vec<OsString>> {
    let word = |word: pest::iterators::Pair<'_, Rule>| {
        let mut bytes = Vec::new();
        for part in word.into_inner() {
            let number = || u32::from_str_radix(part.as_str(), 16).ok();
            match (part.as_rule(), part.as_str()) {
                (Rule::byte, _) => bytes.push(number()? as u8),
                (Rule::code, _) => bytes.extend(char::from_u32(number()?)?.to_string().bytes()),
                (Rule::letter, "n") => bytes.push(b'\n'),
                (Rule::letter, "r") => bytes.push(b'\r'),
                (Rule::letter, "t") => bytes.push(b'\t'),
                (_, text) => bytes.extend(text.bytes()),
            }
        }
        Some(OsString::from_vec(bytes))
    };
    Grammar::parse(Rule::line, line)
        .ok()?
        .next()?
        .into_inner()
        .filter(|pair| pair.as_rule() == Rule::word)
        .map(word)
        .collect()
}

fn place(word: impl Into<PathBuf>) -> Option<Place> {
    let path = word.into();
    let roots = [(Root::Home, "$HOME"), (Root::Project, "$PROJECT"), (Root::State, "$STATE"), (Root::Absolute, "/")];
    roots.into_iter().find_map(|(root, name)| Some(Place::new(root, path.strip_prefix(name).ok()?)))
}

pub(super) fn named<T: Copy>(word: &str, all: &[T], name: fn(T) -> &'static str) -> Option<T> {
    all.iter().copied().find(|&one| name(one) == word)
}

fn add(policy: &mut Policy, raw: &[OsString]) -> Option<()> {
    let words: Vec<_> = raw.iter().map(|word| word.to_str().unwrap_or("?")).collect();
    let last_place = || place(raw.last()?);
    match words[..] {
        ["reads", name] => policy.reads = named(name, &ReadPolicy::ALL, ReadPolicy::name)?,
        ["protect-mode", name] => policy.protect_mode = named(name, &ProtectMode::ALL, ProtectMode::name)?,
        ["protect-name", name] => _ = policy.protected_names.insert(name.into()),
        ["protect-in-git", name] => _ = policy.repository_names.insert(name.into()),
        ["quiet-name", name] => _ = policy.quiet_names.insert(name.into()),
        ["protect-source", _] => _ = policy.sources.insert(last_place()?),
        ["state-file", _, "link", _] => {
            _ = policy.state_files.insert((place(&raw[1])?, StateFile::Link(last_place()?)))
        }
        ["state-file", _, "copy", _] => {
            _ = policy.state_files.insert((place(&raw[1])?, StateFile::Copy(last_place()?)))
        }
        ["state-file", _, "seed", text] => {
            _ = policy.state_files.insert((place(&raw[1])?, StateFile::Seed(text.into())))
        }
        ["inert-git-config", key] => policy.inert_git_config.push(key.into()),
        ["why"] => policy.explains = true,
        ["tmp", which @ ("private" | "host")] => policy.private_tmp = which == "private",
        ["deny-sockets", pattern] => _ = policy.denied_sockets.insert(pattern.into()),
        ["limit", name, value] => _ = policy.limits.insert(named(name, &Limit::ALL, Limit::name)?, value.parse().ok()?),
        ["accept-gap", name] => _ = policy.accepted_gaps.insert(named(name, &Gap::ALL, Gap::name)?),
        ["command", ref command @ ..] => policy.command = command.iter().map(|&word| word.into()).collect(),
        ["env", kind @ ("file" | "stream"), _] => {
            policy.env.push(EnvRule::File {
                place: last_place()?,
                lookup: if kind == "file" { Lookup::Required } else { Lookup::Follow },
            });
        }
        ["env", "pass", name] => policy.env.push(
            name.strip_suffix('*')
                .map_or_else(|| EnvRule::Pass(name.into()), |start| EnvRule::PassPrefix(start.into())),
        ),
        ["env", "set", both] => policy
            .env
            .push(both.split_once('=').map(|(name, value)| EnvRule::Set { name: name.into(), value: value.into() })?),
        ["env", "path", name, ref prefix @ .., _] if prefix.len() < 2 => {
            policy.env.push(EnvRule::Path { name: name.into(), prefix: prefix.concat(), place: last_place()? })
        }
        ["env", "secret", name, "from-env"] => policy.env.push(EnvRule::Secret(name.into())),
        ["env", "secret", name, "literal"] => policy.env.push(EnvRule::LiteralSecret(name.into())),
        ["wasm", ref rule @ ..] => super::wasm::read(policy.wasm.get_or_insert_default(), rule, last_place())?,
        ["network" | "proxy" | "credential", ..] => add_network(&mut policy.network, &words, raw)?,
        [verb, name, ref mark @ ..] => {
            let only = match mark {
                [] => None,
                [mark] => Some(named(mark.strip_prefix("only=")?, &Platform::ALL, Platform::name)?),
                _ => return None,
            };
            if verb == "close-name" {
                policy.closed_names.insert(ClosedName { name: name.into(), only });
            } else {
                let &(effect, lookup, _) = super::FILE_VERBS.iter().find(|(.., name)| *name == verb)?;
                policy.files.insert(FileRule { effect, place: place(&raw[1])?, lookup, only });
            }
        }
        _ => return None,
    }
    Some(())
}

fn add_network(network: &mut Network, words: &[&str], raw: &[OsString]) -> Option<()> {
    match (words, &mut *network) {
        (["network", "open"], _) => *network = Network::Open,
        (["network", "none"], _) => *network = Network::None,
        (["network", "ports"], _) => *network = Network::Ports { connect: [].into(), bind: [].into() },
        (["network", "proxy"], _) => *network = Network::Proxy(Box::default()),
        (["network", "connect", to], Network::Ports { connect, .. }) => {
            _ = connect.insert(to.strip_prefix("*:")?.parse().ok()?)
        }
        (["network", "bind", port], Network::Ports { bind, .. }) => _ = bind.insert(port.parse().ok()?),
        (_, Network::Proxy(proxy)) => add_to_proxy(proxy, words, raw)?,
        _ => return None,
    }
    Some(())
}

fn add_to_proxy(proxy: &mut Proxy, words: &[&str], raw: &[OsString]) -> Option<()> {
    match *words {
        ["network", "connect", to] => _ = proxy.host_ports.insert(to.strip_prefix("localhost:")?.parse().ok()?),
        ["network", "publish", port] => _ = proxy.published.insert(port.parse().ok()?),
        ["proxy", "allow", rule] => _ = proxy.allow.insert(host_rule(rule).ok()?),
        ["proxy", "deny", rule] => _ = proxy.deny.insert(host_rule(rule).ok()?),
        ["proxy", "quiet", rule] => _ = proxy.quiet.insert(host_rule(rule).ok()?),
        ["proxy", "resolve", rule, address] => {
            let entry = (host_rule(rule).ok()?, address.parse().ok()?);
            proxy.resolve.insert(proxy.resolve.partition_point(|earlier| *earlier < entry), entry);
        }
        ["proxy", "ca", _] => _ = proxy.authorities.insert(place(&raw[2])?),
        ["proxy", "audit", _] => proxy.audit = Some(place(&raw[2])?),
        ["credential", name, "to", to] => _ = proxy.credentials.get_mut(name)?.bindings.insert(binding(to).ok()?),
        ["credential", name, "optional"] => proxy.credentials.get_mut(name)?.manner.is_optional = true,
        ["credential", name, "stable"] => proxy.credentials.get_mut(name)?.manner.is_stable = true,
        ["credential", name, "prefix", prefix] => proxy.credentials.get_mut(name)?.manner.prefix = prefix.into(),
        ["credential", name, "from", ref source @ ..] => {
            let word = |word: &OsString| match word.as_encoded_bytes().strip_prefix(b"path:") {
                Some(path) => place(OsString::from_vec(path.into())).map(Word::Path),
                None => word.to_str().map(|text| Word::Text(text.strip_prefix("text:").unwrap_or(text).into())),
            };
            let source = match *source {
                ["env", variable] => CredentialSource::Env(variable.into()),
                ["file", _] => CredentialSource::File(place(&raw[4])?),
                ["command", ..] => CredentialSource::Command(raw[4..].iter().map(word).collect::<Option<_>>()?),
                ["keychain", service] => CredentialSource::Keychain { service: service.into(), account: None },
                ["keychain", service, account] => {
                    CredentialSource::Keychain { service: service.into(), account: Some(account.into()) }
                }
                _ => return None,
            };
            proxy
                .credentials
                .insert(name.into(), Credential { source, bindings: [].into(), manner: Manner::default() });
        }
        _ => return None,
    }
    Some(())
}
