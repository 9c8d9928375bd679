//! Settles which network mode the rules ask for, and refuses those that do not go with it.

use std::collections::BTreeSet;

use porta_plan::{
    Binding, Credential, CredentialSource, Effect, EnvRule, HostRule, Lookup, Manner, Network, Pattern, Word,
    why_guarded,
};
use porta_plan::{Host, Place};

use super::{Resolver, Subject};
use crate::Problem;
use crate::source::{CredentialSpelling, Origin, Spelling};

impl Resolver<'_> {
    pub(super) fn credential(
        &mut self,
        name: String,
        source: Option<CredentialSpelling>,
        bindings: Vec<Binding>,
        manner: Manner,
        origin: &Origin,
    ) -> Subject {
        let source = source.map(|source| self.credential_source(source, origin));
        let unsourced = Credential {
            source: CredentialSource::Env(name.clone()),
            bindings: BTreeSet::new(),
            manner: manner.clone(),
        };
        let credential = self.later.proxy.credentials.entry(name.clone()).or_insert(unsourced.clone());
        match source {
            Some(source) if credential.source != unsourced.source && credential.source != source => {
                self.problems.push(Problem::new(format!("the credential {name} has two sources")).at(origin));
            }
            Some(source) => credential.source = source,
            None => {}
        }
        credential.bindings.extend(bindings);
        credential.manner.is_optional &= manner.is_optional;
        credential.manner.is_stable |= manner.is_stable;
        credential.manner.prefix =
            Some(manner.prefix).filter(|prefix| !prefix.is_empty()).unwrap_or(credential.manner.prefix.clone());
        Subject::Credential(name)
    }

    fn credential_source(&mut self, source: CredentialSpelling, origin: &Origin) -> CredentialSource {
        match source {
            CredentialSpelling::Env(name) => CredentialSource::Env(name),
            CredentialSpelling::Keychain { service, account } => CredentialSource::Keychain { service, account },
            CredentialSpelling::File(path) => {
                let subject = self.guard(Effect::Close, &path, origin);
                self.notes.origins.entry(subject).or_insert(origin.clone());
                CredentialSource::File(self.guarded(&path, origin))
            }
            CredentialSpelling::Command(words) => {
                let mut word = |text: String| {
                    let path = match text.strip_prefix("~/") {
                        Some(rest) => Spelling::UnderHome(rest.into()),
                        None if ["./", "../"].iter().any(|start| text.starts_with(start)) => {
                            Spelling::Plain(text.into())
                        }
                        None if text.starts_with('/') && self.host.locate(text.as_ref()).exists => {
                            Spelling::Plain(text.into())
                        }
                        None => return Word::Text(text),
                    };
                    // It runs outside the sandbox.
                    Word::Path(self.steering(path, origin))
                };
                CredentialSource::Command(words.into_iter().map(&mut word).collect())
            }
        }
    }

    /// Places a file that steers the next run, and protects it from this one.
    pub(super) fn steering(&mut self, path: Spelling, origin: &Origin) -> Place {
        let place = self.guarded(&path, origin);
        self.protect_source(path, origin);
        place
    }

    pub(super) fn finish_network(&mut self) {
        let has = |test: fn(&Subject) -> bool| self.notes.origins.keys().any(test);
        let has_ports = has(|subject| matches!(subject, Subject::Connect(_)));
        let has_hosts = has(|subject| matches!(subject, Subject::Allow(_) | Subject::Deny(_) | Subject::Credential(_)));
        let has_relays = has(|subject| matches!(subject, Subject::HostPort(_) | Subject::Publish(_)));
        let [no_net, loopback_only, named_only, audits] =
            [Subject::NoNet, Subject::LoopbackOnly, Subject::NamedHostsOnly, Subject::Audit]
                .map(|subject| self.notes.origins.contains_key(&subject));
        // With nothing else to go by, an audit file records every host.
        let has_hosts =
            has_hosts || (audits && !has_relays && !loopback_only) || (named_only && !no_net && !loopback_only);

        for (subject, origin) in &self.notes.origins {
            let is_local =
                matches!(subject, Subject::HostPort(_) | Subject::Publish(_) | Subject::LoopbackOnly | Subject::Audit);
            let (message, help) = match subject {
                _ if !subject.is_network() || *subject == Subject::NamedHostsOnly => continue,
                _ if no_net => ("this cannot stand beside --no-net", "leave one of the two out"),
                _ if loopback_only && !is_local => {
                    ("this rule leaves the machine, which --loopback-only forbids", "leave one of the two out")
                }
                Subject::Connect(_) if has_hosts || has_relays => (
                    "`*:PORT` needs the host's network, and the other rules give the run a network of its own",
                    "write `--proxy-allow '*:PORT'` to reach that port on every host through the proxy",
                ),
                Subject::Bind(_) if has_hosts || has_relays || self.policy.wasm.is_some() => {
                    ("the run listens on its own loopback, on any port", "use --publish to show a port on the host")
                }
                Subject::Bind(_) if !has_ports => {
                    ("with the network open, so is listening", "add --allow-net '*:PORT', or leave this out")
                }
                Subject::Resolve(_) | Subject::Authority(_) if !has_hosts => {
                    ("this is for the proxy, and no rule turns that on", "add --proxy-allow")
                }
                Subject::Audit if !has_hosts && !has_relays => {
                    ("no connection can be made, so there is nothing to audit", "leave this out")
                }
                Subject::Publish(port) if self.later.proxy.host_ports.contains(port) => {
                    ("this port is also relayed the other way", "use another port for one of them")
                }
                Subject::Allow(rule) if self.is_guarded(rule) => (
                    "the proxy never connects to this machine or a metadata service",
                    "use `--allow-net localhost:PORT`, or --proxy-resolve",
                ),
                Subject::Credential(name) if self.exposes(name) => {
                    ("the command would get the real value too", "take the variable out of --env-pass, --secret and -e")
                }
                _ => continue,
            };
            self.problems.push(Problem::new(message).at(origin).help(help));
        }

        let ports = |pick: fn(&Subject) -> Option<u16>| self.notes.origins.keys().filter_map(pick).collect();
        self.policy.network = if no_net || self.later.closes_network || (loopback_only && !has_relays) {
            Network::None
        } else if has_hosts || has_relays {
            self.finish_proxy(has_hosts && !named_only)
        } else if has_ports {
            let connect = ports(|subject| if let Subject::Connect(port) = subject { Some(*port) } else { None });
            let bind = ports(|subject| if let Subject::Bind(port) = subject { Some(*port) } else { None });
            Network::Ports { connect, bind }
        } else {
            Network::Open
        };
        if matches!(self.policy.network, Network::Open | Network::Ports { .. }) {
            self.open_lookup_sockets();
        }
    }

    fn finish_proxy(&mut self, is_open_by_default: bool) -> Network {
        let mut proxy = std::mem::take(&mut self.later.proxy);
        if is_open_by_default && proxy.allow.is_empty() {
            proxy.allow.insert(HostRule::ANY);
        }
        for (name, credential) in &proxy.credentials {
            for Binding { host, .. } in &credential.bindings {
                proxy.allow.insert(host.clone());
                let origin = self.notes.origins[&Subject::Credential(name.clone())].clone();
                self.notes.origins.entry(Subject::Allow(host.clone())).or_insert(origin);
            }
        }
        if self.policy.explains {
            proxy.quiet.clear();
        }
        proxy.resolve = std::mem::take(&mut self.later.resolved).into_iter().collect();
        Network::Proxy(proxy.into())
    }

    fn is_guarded(&self, rule: &HostRule) -> bool {
        let Pattern::Exact(host) = &rule.pattern else { return false };
        let is_resolved = [rule.port, None, Some(443)]
            .iter()
            .any(|&port| self.later.resolved.contains_key(&HostRule { port, ..rule.clone() }));
        !is_resolved
            && (host.is_localhost() || matches!(host, Host::Address(address) if why_guarded(*address, &[]).is_some()))
    }

    fn exposes(&self, credential: &str) -> bool {
        let is_passed = |name: &str| {
            self.later.passed.iter().any(|passed| passed == name)
                || matches!(self.later.variables.get(name), Some(EnvRule::Secret(_)))
        };
        let is_source_passed =
            matches!(&self.later.proxy.credentials[credential].source, CredentialSource::Env(name) if is_passed(name));
        is_source_passed || is_passed(credential) || self.later.variables.contains_key(credential)
    }

    fn open_lookup_sockets(&mut self) {
        for (place, origin) in std::mem::take(&mut self.later.lookup_sockets) {
            let path = self.roots.bind(&place);
            if !self.later.denied_sockets.iter().any(|regex| regex.is_match(&path.to_string_lossy())) {
                let subject = self.add(Effect::Socket, place, Lookup::Follow, &origin);
                self.notes.origins.insert(subject, origin);
            }
        }
    }
}
