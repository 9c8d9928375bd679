//! The steps from a new process to a confined proxy that holds its secrets and its sockets.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use porta_exec::Context;
use porta_exec::helper::{self, Ready, Setup};

use crate::accept::Load;
use crate::audit::Audit;
use crate::authority::{Authority, Trust};
use crate::dial::Dialler;
use crate::intercept::Interceptor;
use crate::sandbox::Sandbox;
use crate::{Shared, front, names, ports, secrets};

/// `None` if there is no `porta-exec` at the other end of stdin.
pub fn run() -> Option<()> {
    let (sandbox, setup) = Sandbox::connect()?;
    let reply = sandbox.try_clone()?;
    let serve = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(64).build();
        let runtime = runtime.context(|| "cannot start")?;
        runtime.block_on(async {
            let (shared, ready) = prepare(sandbox, setup)?;
            reply.report(Ok(ready));
            shared.sandbox.ended().await;
            shared.load.drain().await;
            Ok::<_, String>(())
        })?;
        // A lookup that is still under way is not waited for.
        runtime.shutdown_background();
        Ok(())
    };
    if let Err(error) = serve() {
        reply.report(Err(error));
    }
    Some(())
}

fn prepare(sandbox: Sandbox, setup: Setup) -> Result<(&'static Shared, Ready), String> {
    let Setup { policy, roots, confinement, writable, has_own_network } = setup;
    helper::shield()?;
    // A command that asks for a passphrase can be interrupted. Afterwards, signals are the sandboxed command's.
    SigSet::empty().thread_set_mask().context(|| "cannot unblock signals")?;
    let credentials = policy.credentials.iter().filter(|(_, credential)| !secrets::is_left_out(credential, &roots));
    let secrets = credentials.map(|(name, credential)| secrets::fetch(name, credential, &roots, &writable));
    let secrets = secrets.collect::<Result<Vec<_>, _>>()?;
    SigSet::all().thread_block().context(|| "cannot block signals")?;

    let authority = (!secrets.is_empty()).then(Authority::new).transpose().context(|| "cannot make the run's CA")?;
    let trust = Trust::read(&policy, &roots)?;
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE).context(|| "cannot read the limit on open files")?;
    let audit_file = policy.audit.as_ref().map(|_| io::stdout().as_fd().try_clone_to_owned().map(File::from));
    let audit_file = audit_file.transpose().context(|| "cannot use the audit file")?;
    // Before any thread starts, since each is confined only by what it inherits.
    helper::confine(&confinement)?;

    let token = secrets::random_hex()?;
    let mut ready = Ready { variables: Vec::new(), files: trust.files(authority.as_ref()) };
    ready.variables.extend(secrets.iter().map(|secret| (secret.name.clone(), secret.placeholder.clone())));
    let shared = &*Box::leak(Box::new(Shared {
        login: BASE64_STANDARD.encode(format!("porta:{token}")),
        audit: Audit::new(audit_file),
        dialler: Dialler::from_environment(),
        interceptor: Interceptor::new(secrets, authority, trust),
        load: Load::within(descriptors),
        sandbox,
        policy,
    }));

    // With no network of its own, the run's loopback is the host's, and the broker decides who reaches what.
    if has_own_network {
        ports::open(shared)?;
    }
    // With no rule at all it still listens, in order to say which hosts were wanted.
    if !shared.policy.allow.is_empty() || (shared.policy.host_ports.is_empty() && shared.policy.published.is_empty()) {
        let listener = shared.sandbox.listen(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).context(|| "cannot listen")?;
        let url = format!("http://porta:{token}@{}", listener.local_addr().context(|| "cannot listen")?);
        front::serve(shared, listener);
        if has_own_network {
            names::serve(shared).context(|| "cannot answer name lookups")?;
        }
        let set =
            |names: &[&str], value: &str| names.iter().map(|&name| (name.into(), value.into())).collect::<Vec<_>>();
        ready.variables.extend(set(&["HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"], &url));
        ready.variables.extend(set(&["NO_PROXY", "no_proxy"], "localhost,127.0.0.1,::1"));
        ready.variables.extend(set(&["NODE_USE_ENV_PROXY"], "1"));
    }
    Ok((shared, ready))
}
