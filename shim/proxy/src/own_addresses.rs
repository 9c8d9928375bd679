//! The addresses that lead back to this host.

use std::net::IpAddr;

use crate::platform::routed_here;

/// Those of the interfaces, and those `candidates` that are delivered locally. A local route, or a prefix on `lo`,
/// makes a whole range ours without listing it.
pub fn including(candidates: impl Iterator<Item = IpAddr>) -> nix::Result<Vec<IpAddr>> {
    let listed = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        address.as_sockaddr_in().map(|v4| v4.ip().into()).or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    Ok(listed.chain(routed_here(candidates)?).collect())
}
