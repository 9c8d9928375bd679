//! The syntax of hosts, ports and credentials.

use porta_plan::{Binding, Endpoint, Host, HostRule, Manner, Pattern};

use super::Setting;
use super::values::{self, MAX_VALUE_BYTES, Match, Parsed, Rule};
use crate::Problem;

fn not_a_host(text: &str) -> Problem {
    let help = match text.split_once("://") {
        Some(_) => "leave out the scheme; plain HTTP is `HOST:80`",
        None => "write `example.com`, `*.example.com` or `example.com:22`",
    };
    Problem::new("expected a host").help(help)
}

fn rule_in(found: &Match<'_>) -> Result<HostRule, Problem> {
    let host = found.get(Rule::host).map(|host| Host::parse(host).map_err(Problem::new)).transpose()?;
    let pattern = match (found.get(Rule::wildcard), host) {
        (_, None) => Pattern::Any,
        (None, Some(host)) => Pattern::Exact(host),
        (Some(_), Some(Host::Name(name))) => Pattern::Domain(name),
        (Some(_), Some(Host::Address(_))) => return Err(Problem::new("an address has nothing beneath it")),
    };
    Ok(HostRule { pattern, port: found.get(Rule::number).map(values::port).transpose()? })
}

pub fn host_rule(text: &str) -> Result<HostRule, Problem> {
    rule_in(&Match::of(Rule::host_rule, text, MAX_VALUE_BYTES, || not_a_host(text))?)
}

pub fn not_a_port_rule() -> Problem {
    Problem::new("expected a host and a port")
        .help("write `*:PORT` for a port on every host, or `localhost:PORT`; leave it out to keep the network open")
}

pub fn allow_net(text: &str) -> Parsed {
    if let Some(Ok(HostRule { pattern, port: None })) = text.strip_suffix(":*").map(host_rule) {
        let on = |port| HostRule { pattern: pattern.clone(), port };
        return Ok(Some(Setting::AllowHosts(vec![on(None), on(Some(Endpoint::HTTP))])));
    }
    match host_rule(text) {
        Ok(HostRule { pattern: Pattern::Any, port: Some(port) }) => Ok(Some(Setting::AllowPort(port))),
        Ok(HostRule { pattern: Pattern::Exact(host), port: Some(port) }) if host.is_localhost() => {
            Ok(Some(Setting::HostPort(port)))
        }
        Ok(rule) if rule.pattern != Pattern::Any => Ok(Some(Setting::AllowHosts(vec![rule]))),
        _ => Err(not_a_port_rule()),
    }
}

pub fn resolve(text: &str) -> Parsed {
    let usage = || Problem::new("expected HOST=ADDRESS:PORT").help("write, for example, `api.test=127.0.0.1:8443`");
    let (host, address) = text.split_once('=').ok_or_else(usage)?;
    // A binary plan would drop it.
    if address.contains('%') {
        return Err(Problem::new("an address cannot have a zone").help("use one that is not link-local"));
    }
    Ok(Some(Setting::ProxyResolve(host_rule(host)?, address.parse().map_err(|_| usage())?)))
}

pub fn binding(text: &str) -> Result<Binding, Problem> {
    let otherwise =
        || not_a_host(text).help("write `HOST` or `HOST/PATH`, with a plain path: no `..`, `%`, `?` or `*`");
    let found = Match::of(Rule::binding, text, MAX_VALUE_BYTES, otherwise)?;
    let host = rule_in(&found)?;
    if host.pattern == Pattern::Any {
        return Err(Problem::new("a credential that goes to every host is no secret").help("name its hosts"));
    }
    if host.port == Some(Endpoint::HTTP) {
        return Err(Problem::new("a credential is never sent over plain HTTP").help("leave out the port"));
    }
    Ok(Binding { host, path: found.all(Rule::segment).flat_map(|segment| ["/", segment]).collect() })
}

/// `NAME=HOST[/PATH][,MORE]`.
pub fn credential(text: &str) -> Parsed {
    let usage =
        || Problem::new("expected NAME=HOST").help("the value is not written here: it comes from your variable NAME");
    let (name, hosts) = text.split_once('=').ok_or_else(usage)?;
    let bindings = values::list(hosts)?.into_iter().map(binding).collect::<Result<_, _>>()?;
    Ok(Some(Setting::Credential { name: values::variable(name)?, source: None, bindings, manner: Manner::default() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_with_a_zone_is_refused() {
        assert!(resolve("api.test=[fd00::1]:443").is_ok());
        assert!(resolve("api.test=[fe80::1%3]:443").is_err());
    }
}
