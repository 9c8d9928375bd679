//! The name in a client's TLS greeting.

use std::task::Poll;

use porta_plan::{Endpoint, Host};
use rustls::server::Acceptor;

use crate::Refusal;

const MAX_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Greeting {
    acceptor: Acceptor,
    fed: usize,
}

impl Greeting {
    /// `seen` is all that the client has sent so far. `None` if the greeting is malformed or too long.
    pub fn server_name(&mut self, seen: &[u8]) -> Option<Poll<Option<String>>> {
        while seen.len() < MAX_BYTES {
            if self.fed == seen.len() {
                return Some(Poll::Pending);
            }
            self.fed += self.acceptor.read_tls(&mut &seen[self.fed..]).ok()?;
            if let Some(accepted) = self.acceptor.accept().ok()? {
                return Some(Poll::Ready(accepted.client_hello().server_name().map(str::to_owned)));
            }
        }
        None
    }
}

pub fn check_name(name: Option<&str>, to: &Endpoint) -> Result<(), Refusal> {
    match (name, &to.host) {
        (None, Host::Address(_)) => Ok(()),
        (Some(name), host) if Host::parse(name).as_ref() == Ok(host) => Ok(()),
        (name, _) => Err(Refusal::by_policy(format!("the TLS greeting names {} instead", name.unwrap_or("no host")))),
    }
}
