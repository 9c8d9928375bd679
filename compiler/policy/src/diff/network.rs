//! Hosts, ports, credentials, and where the proxy is pointed.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use porta_plan::{Binding, Endpoint, Host, HostRule, Network, Pattern, Policy, Printable, Proxy};

use super::files::shown;
use super::{Area, Change, Example};
use crate::{Subject, text};

pub fn gains(old: &Policy, new: &Policy) -> Vec<Change> {
    let none = Proxy::default();
    let [old_proxy, new_proxy] =
        [old, new].map(|policy| if let Network::Proxy(proxy) = &policy.network { &**proxy } else { &none });
    let mut changes = match (&old.network, &new.network) {
        (Network::Open, _) => Vec::new(),
        (_, Network::Open) => vec![Change::new(Area::Hosts, "reach any host, and listen on any port", Subject::NoNet)],
        (old, new) => [connections(old, new, old_proxy, new_proxy), listeners(old, new)].concat(),
    };
    changes.extend(plumbing(old_proxy, new_proxy, matches!(new.network, Network::Proxy(_))));
    changes.extend(credentials(old_proxy, new_proxy));
    changes
}

fn connections(old: &Network, new: &Network, old_proxy: &Proxy, new_proxy: &Proxy) -> Vec<Change> {
    let localhost = |port| Endpoint { host: Host::Name("localhost".into()), port };
    let connect = |area, to: Endpoint, ability: String, given_by| Change {
        refused_by: old_proxy.decide(&to).err().flatten().map(|rule| Subject::Deny(rule.clone())),
        example: Some(Example::Connect(to)),
        ..Change::new(area, ability, given_by)
    };
    if let Network::Ports { connect: ports, .. } = new {
        // No proxy rule reaches a link-local address, so only another port rule can cover one of these.
        let anywhere = |port| Endpoint { host: Host::Address(Ipv4Addr::new(169, 254, 0, 1).into()), port };
        let is_new = |port: &u16| !matches!(old, Network::Ports { .. }) || !old.may_connect(&anywhere(*port));
        let ports = ports.iter().copied().chain([Network::DNS_PORT]).filter(is_new).collect::<BTreeSet<_>>();
        return ports
            .into_iter()
            .map(|port| {
                connect(
                    Area::Ports,
                    anywhere(port),
                    format!("connect to port {port} of any address"),
                    Subject::Connect(port),
                )
            })
            .collect();
    }
    let host_ports = new_proxy.host_ports.iter().filter(|&&port| {
        !matches!(old, Network::Ports { .. } if old.may_connect(&localhost(port)))
            && !old_proxy.host_ports.contains(&port)
    });
    let mut changes: Vec<_> = host_ports
        .map(|&port| {
            connect(Area::Ports, localhost(port), format!("connect to localhost:{port}"), Subject::HostPort(port))
        })
        .collect();

    let rules = [old_proxy, new_proxy].into_iter().flat_map(|proxy| proxy.allow.iter().chain(&proxy.deny));
    let patterns: BTreeSet<_> = rules.map(|rule| &rule.pattern).collect();
    for pattern in &patterns {
        let mut said = BTreeSet::new();
        for (host, is_stand_in) in hosts_of(pattern, &patterns) {
            for to in new_proxy.open_ports(&host).into_iter().map(|port| Endpoint { host: host.clone(), port }) {
                let Ok(rule) = new_proxy.decide(&to) else { continue };
                let ability = match (new.may_connect(&to), old.may_connect(&to)) {
                    (true, false) if is_stand_in => format!(
                        "connect to {}, such as {to}",
                        HostRule { pattern: (*pattern).clone(), port: Some(to.port) }
                    ),
                    (true, false) => format!("connect to {to}"),
                    (true, true)
                        if new_proxy.names_port(&to) && old_proxy.decide(&to).is_ok() && !old_proxy.names_port(&to) =>
                    {
                        format!("speak more than TLS to {to}")
                    }
                    _ => continue,
                };
                if said.insert(to.port) {
                    let is_connect = ability.starts_with("connect");
                    let change = connect(Area::Hosts, to, ability, Subject::Allow(rule.clone()));
                    changes.push(Change { example: change.example.clone().filter(|_| is_connect), ..change });
                }
            }
        }
    }
    changes
}

/// One host for each kind that `pattern` tells apart. A stand-in is one that no other rule names.
fn hosts_of(pattern: &Pattern, all: &BTreeSet<&Pattern>) -> Vec<(Host, bool)> {
    let beneath = |domain: &str| {
        let names = (0..).map(|n| if n == 0 { format!("any.{domain}") } else { format!("any{n}.{domain}") });
        let mut unnamed = names.filter(|name| {
            !all.contains(&Pattern::Domain(name.clone())) && !all.contains(&Pattern::Exact(Host::Name(name.clone())))
        });
        (Host::Name(unnamed.next().unwrap_or_default()), true)
    };
    match pattern {
        Pattern::Exact(host) => vec![(host.clone(), false)],
        Pattern::Domain(name) => vec![beneath(name), (Host::Name(name.clone()), false)],
        Pattern::Any => {
            let mut tops = (0..).map(|n| format!("example{}", "x".repeat(n)));
            vec![beneath(&tops.find(|top| !all.contains(&Pattern::Domain(top.clone()))).unwrap_or_default())]
        }
    }
}

fn listeners(old: &Network, new: &Network) -> Vec<Change> {
    match new {
        // A published port is on loopback only, so it does not cover one of these.
        Network::Ports { bind, .. } => bind
            .iter()
            .filter(|&&port| !matches!(old, Network::Ports { .. }) || !old.may_bind(port))
            .map(|&port| Change::new(Area::Ports, format!("listen on port {port}"), Subject::Bind(port)))
            .collect(),
        Network::Proxy(proxy) => proxy
            .published
            .iter()
            .filter(|&&port| !old.may_bind(port))
            .map(|&port| {
                Change::new(Area::Ports, format!("listen on port {port} of your loopback"), Subject::Publish(port))
            })
            .collect(),
        Network::Open | Network::None => Vec::new(),
    }
}

fn plumbing(old: &Proxy, new: &Proxy, has_proxy: bool) -> Vec<Change> {
    let mut changes = Vec::new();
    let [old_resolve, new_resolve] = [old, new].map(|proxy| proxy.resolve.iter().collect::<BTreeSet<_>>());
    for (rule, address) in new_resolve.difference(&old_resolve) {
        changes.push(Change::new(
            Area::Proxy,
            format!("reach {address} by the name {rule}"),
            Subject::Resolve(rule.clone()),
        ));
    }
    for (rule, _) in old_resolve.difference(&new_resolve).filter(|_| !new.allow.is_empty()) {
        changes.push(
            Change::new(Area::Proxy, format!("reach {rule} at another address"), Subject::Resolve(rule.clone()))
                .sideways(),
        );
    }
    for place in new.authorities.difference(&old.authorities) {
        changes.push(Change::new(
            Area::Proxy,
            format!("trust the servers that {} vouches for", shown(place)),
            Subject::Authority(place.clone()),
        ));
    }
    for rule in new.quiet.difference(&old.quiet) {
        let ability = format!("be refused {rule} with no word of it");
        changes.push(Change::new(Area::Proxy, ability, Subject::Quiet(rule.clone())).sideways());
    }
    match (&old.audit, &new.audit) {
        (old, Some(new)) if old.as_ref() != Some(new) => changes.push(Change::new(
            Area::Proxy,
            format!("have its connections written to {}", shown(new)),
            Subject::Audit,
        )),
        (Some(_), None) if has_proxy => {
            changes.push(Change::new(Area::Proxy, "connect with no record of it", Subject::Audit).sideways())
        }
        _ => {}
    }
    changes
}

fn credentials(old: &Proxy, new: &Proxy) -> Vec<Change> {
    let mut changes = Vec::new();
    for (name, credential) in &new.credentials {
        let before = old.credentials.get(name).filter(|before| before.source == credential.source);
        if before.is_some_and(|before| before.manner != credential.manner) {
            let ability = format!("be given {} in another manner", Printable(name));
            changes.push(Change::new(Area::Command, ability, Subject::Credential(name.clone())).sideways());
        }
        let is_new =
            |binding: &&Binding| !before.iter().flat_map(|before| &before.bindings).any(|outer| covers(outer, binding));
        changes.extend(credential.bindings.iter().filter(is_new).map(|Binding { host, path }| {
            let ability = format!(
                "send {} (from {}) to {host}{}",
                Printable(name),
                text::credential_source(&credential.source),
                Printable(path)
            );
            Change::new(Area::Credentials, ability, Subject::Credential(name.clone()))
        }));
    }
    changes
}

fn covers(outer: &Binding, inner: &Binding) -> bool {
    let port = inner.host.port.unwrap_or(Endpoint::HTTPS);
    let covers_host = match (&outer.host.pattern, &inner.host.pattern) {
        (_, Pattern::Exact(host)) => outer.host.covers(&Endpoint { host: host.clone(), port }),
        (Pattern::Domain(_), Pattern::Domain(name)) => {
            outer.host.covers(&Endpoint { host: Host::Name(name.clone()), port })
        }
        _ => false,
    };
    covers_host && inner.path.strip_prefix(&outer.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
