//! The one way that a connection is decided, recorded and opened.

use std::fmt::Display;

use hyper::StatusCode;
use porta_exec::refusals::Note;
use porta_exec::report::{Denial, Remedy};
use porta_plan::{Endpoint, Host, Printable};
use tokio::net::TcpStream;

use crate::audit::Decision;
use crate::{Refusal, Shared};

const NO_RULE: &str = "no rule allows it";

/// An endpoint that the rules allow. Only [`Shared::admit`] makes one.
#[derive(Clone)]
pub struct Admitted {
    endpoint: Endpoint,
    rule: String,
}

impl std::ops::Deref for Admitted {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Shared {
    pub async fn admit(&self, endpoint: Endpoint) -> Result<Admitted, Refusal> {
        let (reason, remedy) = match self.policy.decide(&endpoint) {
            Ok(rule) => return Ok(Admitted { rule: rule.to_string(), endpoint }),
            Err(Some(rule)) => (format!("--proxy-deny {rule} refuses it"), None),
            Err(None) => (format!("{NO_RULE}; add --proxy-allow {}", endpoint.as_rule()), Some(endpoint.as_rule())),
        };
        let is_named = !endpoint.host.is_localhost() && matches!(endpoint.host, Host::Name(_));
        let rule = if remedy.is_some() { NO_RULE } else { &reason };
        let is_quiet = self.policy.is_quiet(&endpoint);
        if !is_quiet {
            self.note_denial(&endpoint, rule, remedy.filter(|_| is_named).map(|rule| Remedy::new("proxy-allow", rule)));
        }
        let decision = if is_quiet { Decision::DenyQuietly } else { Decision::Deny };
        Err(self.record(&endpoint, decision, Refusal::by_policy(reason)).await)
    }

    /// Records the refusal, and hands it back to be sent.
    pub async fn refuse(&self, endpoint: &Endpoint, refusal: Refusal) -> Refusal {
        if refusal.status == StatusCode::BAD_GATEWAY {
            self.sandbox.note(Note::Unreached(format!("{endpoint}: {refusal}")));
            return self.record(endpoint, Decision::Error, refusal).await;
        }
        self.note_denial(endpoint, &refusal.reason, None);
        self.record(endpoint, Decision::Deny, refusal).await
    }

    /// For the summary at the end of the run.
    pub fn note_denial(&self, target: &dyn Display, rule: &str, remedy: Option<Remedy>) {
        let (access, target, rule) = ("connect".into(), target.to_string(), Printable(rule).to_string());
        self.sandbox.note(Note::Denied(Denial { access, target, rule, remedy }));
    }

    async fn record(&self, endpoint: &Endpoint, decision: Decision, refusal: Refusal) -> Refusal {
        let _ = self.audit.record(decision, &endpoint.host.bare(), endpoint.port, &refusal.reason).await;
        Refusal { reason: format!("{endpoint}: {refusal}"), ..refusal }
    }

    pub async fn record_allowed(&self, to: &Admitted) -> Result<(), Refusal> {
        self.audit.record(Decision::Allow, &to.host.bare(), to.port, &format!("rule {}", to.rule)).await
    }

    /// Resolves, checks the addresses, records the decision unless it is `recorded`, and dials what was checked.
    pub async fn open(&self, to: &Admitted, recorded: bool) -> Result<TcpStream, Refusal> {
        let route = match self.dialler.route(&self.policy, to).await {
            Ok(route) => route,
            Err(refusal) => return Err(self.refuse(to, refusal).await),
        };
        if !recorded {
            self.record_allowed(to).await?;
        }
        match route.dial().await {
            Ok(stream) => Ok(stream),
            Err(error) => Err(self.refuse(to, Refusal::unreachable(error)).await),
        }
    }
}
