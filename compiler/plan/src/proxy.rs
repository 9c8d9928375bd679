//! The rules of a run whose only way out is the proxy, and what they mean.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{Endpoint, Host, Place};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    pub allow: BTreeSet<HostRule>,
    /// Beats `allow`.
    pub deny: BTreeSet<HostRule>,
    /// When these are refused, the user is not told.
    pub quiet: BTreeSet<HostRule>,
    pub credentials: BTreeMap<String, Credential>,
    /// Addresses that the user chose, sorted. With no port, a rule holds for every port.
    pub resolve: Vec<(HostRule, SocketAddr)>,
    /// More roots to verify real servers against.
    pub authorities: BTreeSet<Place>,
    pub audit: Option<Place>,
    /// Ports of the host's loopback that appear on the run's.
    pub host_ports: BTreeSet<u16>,
    /// Ports of the run's loopback that appear on the host's.
    pub published: BTreeSet<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostRule {
    pub pattern: Pattern,
    /// Without one, a rule that gives holds for port 443, and a rule that takes away for every port.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    Any,
    /// The name itself, and those beneath it at any depth.
    Domain(String),
    Exact(Host),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub source: CredentialSource,
    pub bindings: BTreeSet<Binding>,
    pub manner: Manner,
}

/// What a program may need of a credential, beside its value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manner {
    /// If its variable is unset or empty, or its file absent, the run goes on without it.
    pub is_optional: bool,
    /// The placeholder is the same in every run of the project, for a program that remembers its key.
    pub is_stable: bool,
    /// What the placeholder starts with, for a program that checks its key's shape.
    pub prefix: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CredentialSource {
    Env(String),
    File(Place),
    Command(Vec<Word>),
    Keychain { service: String, account: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Word {
    Text(String),
    Path(Place),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub host: HostRule,
    /// Whole segments with no final slash; empty for every path.
    pub path: String,
}

impl Proxy {
    /// The rule that allows `to`; or the one that refuses it, if any does.
    pub fn decide(&self, to: &Endpoint) -> Result<&HostRule, Option<&HostRule>> {
        if let Some(rule) = taking_away(&self.deny, to) {
            return Err(Some(rule));
        }
        rules_for(&self.allow, &to.host).find(|rule| rule.given_port() == to.port).ok_or(None)
    }

    pub fn is_quiet(&self, to: &Endpoint) -> bool {
        taking_away(&self.quiet, to).is_some()
    }

    /// With no network of its own, the run reaches a port of the host directly, and the proxy cannot record that.
    pub fn audits_host_ports(&self) -> bool {
        self.audit.is_some() && !self.host_ports.is_empty()
    }

    /// Whether a rule spells out this port, which is what lets protocols other than TLS through.
    pub fn names_port(&self, to: &Endpoint) -> bool {
        rules_for(&self.allow, &to.host).any(|rule| rule.port == Some(to.port))
    }

    pub fn open_ports(&self, host: &Host) -> BTreeSet<u16> {
        let ports = rules_for(&self.allow, host).map(HostRule::given_port);
        ports.filter(|&port| self.decide(&Endpoint { host: host.clone(), port }).is_ok()).collect()
    }

    pub fn resolved(&self, to: &Endpoint) -> Option<SocketAddr> {
        let mut wanted = patterns_for(&to.host)
            .flat_map(|pattern| [Some(to.port), None].map(|port| HostRule { pattern: pattern.clone(), port }));
        wanted
            .find_map(|wanted| Some(self.resolve[self.resolve.binary_search_by(|(rule, _)| rule.cmp(&wanted)).ok()?].1))
    }
}

/// Every pattern that matches `host`, the most specific first.
fn patterns_for(host: &Host) -> impl Iterator<Item = Pattern> {
    let name = if let Host::Name(name) = host { Some(name.as_str()) } else { None };
    let domains = std::iter::successors(name, |name| Some(name.split_once('.')?.1));
    [Pattern::Exact(host.clone())]
        .into_iter()
        .chain(domains.map(|name| Pattern::Domain(name.into())))
        .chain([Pattern::Any])
}

fn rules_for<'a>(rules: &'a BTreeSet<HostRule>, host: &Host) -> impl Iterator<Item = &'a HostRule> {
    patterns_for(host).flat_map(|pattern| {
        rules.range(HostRule { pattern: pattern.clone(), port: None }..=HostRule { pattern, port: Some(u16::MAX) })
    })
}

fn taking_away<'a>(rules: &'a BTreeSet<HostRule>, to: &Endpoint) -> Option<&'a HostRule> {
    rules_for(rules, &to.host).find(|rule| rule.port.is_none_or(|port| port == to.port))
}

impl HostRule {
    pub const ANY: Self = Self { pattern: Pattern::Any, port: None };

    fn given_port(&self) -> u16 {
        self.port.unwrap_or(Endpoint::HTTPS)
    }

    /// As a rule that gives.
    pub fn covers(&self, to: &Endpoint) -> bool {
        self.given_port() == to.port && patterns_for(&to.host).any(|pattern| pattern == self.pattern)
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::Any => write!(f, "*"),
            Pattern::Domain(name) => write!(f, "*.{}", crate::Quoted(name)),
            Pattern::Exact(host) => write!(f, "{host}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_match_whole_labels_and_their_own_ports() {
        let domain = |name: &str, port| HostRule { pattern: Pattern::Domain(name.into()), port };
        let exact = |name: &str, port| HostRule { pattern: Pattern::Exact(Host::parse(name).unwrap()), port };
        let proxy = Proxy {
            allow: [domain("a.test", None), domain("a.test", Some(80)), exact("git.test", Some(22))].into(),
            deny: [exact("no.a.test", None), domain("tls.a.test", Some(80))].into(),
            ..Proxy::default()
        };
        let allows = |text| proxy.decide(&Endpoint::parse(text, Some(443)).unwrap()).is_ok();
        assert!(
            ["a.test", "x.y.A.test.", "a.test:80", "git.test:22", "x.no.a.test", "tls.a.test"].into_iter().all(allows)
        );
        let refused = [
            "xa.test",
            "a.test.x",
            "test",
            "a.test:22",
            "git.test",
            "x.git.test:22",
            "no.a.test",
            "no.a.test:80",
            "tls.a.test:80",
        ];
        assert!(!refused.into_iter().any(allows));
    }
}
