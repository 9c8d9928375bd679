//! The one way that a connection is decided, recorded and opened.

use hyper::StatusCode;
use porta_plan::Endpoint;
use tokio::net::TcpStream;

use crate::audit::Decision;
use crate::{Refusal, Shared};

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
        let reason = match self.policy.decide(&endpoint) {
            Ok(rule) => return Ok(Admitted { rule: rule.to_string(), endpoint }),
            Err(Some(rule)) => format!("--proxy-deny {rule} refuses it"),
            Err(None) => format!("no rule allows it; add --proxy-allow {}", endpoint.as_rule()),
        };
        self.sandbox.note_refused(&endpoint);
        Err(self.refuse(&endpoint, Refusal::by_policy(reason)).await)
    }

    /// Records the refusal, and hands it back to be sent.
    pub async fn refuse(&self, endpoint: &Endpoint, refusal: Refusal) -> Refusal {
        let decision = if refusal.status == StatusCode::BAD_GATEWAY { Decision::Error } else { Decision::Deny };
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
