//! `porta-proxy`: the only way out of a run's network namespace. `porta-exec` starts it, and gives it its sockets.
#![forbid(unsafe_code)]

mod accept;
mod audit;
mod authority;
mod dial;
mod front;
mod gate;
mod greeting;
mod intercept;
mod names;
mod own_addresses;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod platform;
mod ports;
mod question;
mod relay;
mod sandbox;
mod secrets;
mod start;
mod tunnel;

use std::fmt;

use hyper::StatusCode;
use porta_plan::{Proxy, REFUSED};

/// Everything that connections share. It lives as long as the process.
struct Shared {
    policy: Proxy,
    /// `porta:TOKEN` in base64, as `Proxy-Authorization` carries it.
    login: String,
    sandbox: sandbox::Sandbox,
    audit: audit::Audit,
    dialler: dial::Dialler,
    interceptor: intercept::Interceptor,
    load: accept::Load,
}

/// Why a connection or a request goes no further. The client is told, where its protocol has a way.
#[derive(Clone, Debug)]
struct Refusal {
    status: StatusCode,
    reason: String,
}

impl Refusal {
    fn by_policy(reason: impl Into<String>) -> Self {
        Self { status: StatusCode::FORBIDDEN, reason: reason.into() }
    }

    fn malformed(reason: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, reason: reason.into() }
    }

    fn unreachable(reason: impl fmt::Display) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, reason: reason.to_string() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Refusal {}

pub fn main() -> u8 {
    match start::run() {
        Some(()) => 0,
        None => {
            porta_exec::say("porta-proxy is started by the porta-exec that it was built with, and not by hand");
            REFUSED
        }
    }
}
