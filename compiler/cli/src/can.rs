//! `porta can`: asks the same rules that a launch would mount.

use std::path::{Path, PathBuf};

use clap::ArgMatches;
use porta_layout::Resolver;
use porta_plan::{Access, Effect, Endpoint, FileRule, Network, Printable, Rule, System};
use porta_policy::{Compiled, Problem, Subject, source, text};

use crate::host::{self, current_directory};
use crate::sources::{self, Input, Purpose};
use crate::{Outcome, output};

pub fn can(matches: &ArgMatches) -> Outcome {
    let compiled = sources::compile(&Input::of_file(sources::default_file()), matches, Purpose::Now)?;
    let action = matches.get_one::<String>("action").map(String::as_str).unwrap_or_default();
    let target = matches.get_one::<PathBuf>("subject").cloned().unwrap_or_default();
    let word = target.to_string_lossy();
    let network = &compiled.policy.network;
    let (allowed, reason) = match action {
        "read" => file(&compiled, Access::Read, &target)?,
        "write" => file(&compiled, Access::Write, &target)?,
        "connect" if word.contains('/') => file(&compiled, Access::Connect, &target)?,
        "connect" => {
            let to = Endpoint::parse(&word, Some(Endpoint::HTTPS))
                .map_err(|fault| Problem::new(fault).help("write HOST:PORT, or ./SOCKET"))?;
            connect(&compiled, &to)
        }
        _ => {
            let port = source::port(&word)?;
            port_answer(
                &compiled,
                network.may_bind(port),
                &if matches!(network, Network::Proxy(_)) { Subject::Publish(port) } else { Subject::Bind(port) },
            )
        }
    };
    let answer = if allowed { "yes, it can" } else { "no, it cannot" };
    output::print(&format!("{answer} {action} {}\n  {reason}\n", Printable(&target)))?;
    Ok((!allowed).into())
}

fn file(compiled: &Compiled, access: Access, target: &Path) -> Result<(bool, String), Problem> {
    let plan = &compiled.plan();
    let (rules, planned) = host::rules_of(plan)?;
    let absolute = match target.strip_prefix("~") {
        Ok(rest) => plan.roots.home.join(rest),
        Err(_) => current_directory()?.join(target),
    };
    let mut resolver = Resolver::default();
    let path = match compiled.target.system {
        system if host::can_resolve_for(system) => resolver.resolve(&absolute).path,
        System::Macos => porta_policy::as_seatbelt_sees(absolute.components().collect()),
        System::Linux(_) => absolute.components().collect(),
    };
    let closed_names = plan.policy.closed_names_on(compiled.target.system.platform());
    // Where Linux has such a rule, it is an accepted gap.
    let is_by_name = access == Access::Read && compiled.target.system == System::Macos;
    if let Some(name) = rules.closing_name(closed_names, &path).filter(|_| is_by_name) {
        return Ok((false, format!("close-name {name}  ({})", origin(compiled, &Subject::ClosedName(name.into())))));
    }
    // A symlink that is closed cannot be followed, wherever it leads.
    let closed_link = resolver.links.iter().find_map(|link| rules.closing(link));
    let verdict = rules.decide(access, &path);
    Ok(match (closed_link.or(verdict.rule), access) {
        (Some(rule), _) => (verdict.allowed && closed_link.is_none(), describe(compiled, &planned, rule)),
        (None, Access::Read) => (false, format!("outside every mount  ({})", origin(compiled, &Subject::ReadPolicy))),
        (None, Access::Write) => (false, "outside every writable mount".into()),
        (None, Access::Connect) => (false, "the host's sockets are closed unless --allow-unix names them".into()),
    })
}

fn describe(compiled: &Compiled, planned: &[FileRule], rule: &Rule) -> String {
    let subject = rule.source.map(|index| &planned[index]).map(|planned| match planned.effect {
        Effect::Repositories => {
            let names = &compiled.policy.repository_names;
            Subject::RepositoryName(
                names.iter().find(|name| rule.path.ends_with(name)).or(names.first()).cloned().unwrap_or_default(),
            )
        }
        _ => Subject::of_mount(planned, &compiled.policy),
    });
    let origin = subject.map_or("found at launch".into(), |subject| origin(compiled, &subject));
    format!("{} {}  ({origin})", text::effect(rule.effect), compiled.roots.place(&rule.path))
}

fn connect(compiled: &Compiled, to: &Endpoint) -> (bool, String) {
    let network = &compiled.policy.network;
    let allowed = network.may_connect(to);
    let Network::Proxy(proxy) = network else { return port_answer(compiled, allowed, &Subject::Connect(to.port)) };
    let reason = match proxy.decide(to) {
        _ if to.host.is_localhost() => return port_answer(compiled, allowed, &Subject::HostPort(to.port)),
        Ok(rule) if allowed => format!("proxy allow {rule}  ({})", origin(compiled, &Subject::Allow(rule.clone()))),
        Ok(_) => "the proxy never connects to this machine or a metadata service".into(),
        Err(Some(rule)) => format!("proxy deny {rule}  ({})", origin(compiled, &Subject::Deny(rule.clone()))),
        Err(None) => format!("no rule allows it; add --proxy-allow {}", to.as_rule()),
    };
    (allowed, reason)
}

fn port_answer(compiled: &Compiled, allowed: bool, subject: &Subject) -> (bool, String) {
    let reason = match &compiled.policy.network {
        Network::Open => "the network is open".into(),
        Network::None if compiled.target.system == System::Macos => {
            format!("the network is closed  ({})", origin(compiled, &Subject::NoNet))
        }
        Network::None => {
            format!("the network is closed, but for the run's own loopback  ({})", origin(compiled, &Subject::NoNet))
        }
        _ if allowed => format!("that port is open  ({})", origin(compiled, subject)),
        _ => "no rule names that port".into(),
    };
    (allowed, reason)
}

fn origin(compiled: &Compiled, subject: &Subject) -> String {
    compiled.notes.origins.get(subject).map_or("built in".into(), ToString::to_string)
}
