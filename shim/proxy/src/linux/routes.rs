//! Asking the kernel where an address leads.

use std::net::IpAddr;
use std::os::fd::OwnedFd;

use nix::libc::{AF_INET, AF_INET6, NLM_F_REQUEST, RTA_DST, RTM_GETROUTE, RTM_NEWROUTE, RTN_LOCAL};
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::unistd::{read, write};

/// The sizes of `nlmsghdr`, `rtmsg` and `rtattr`, and the place of `rtm_type`, as rtnetlink(7) has them.
const HEADER_BYTES: usize = 16;
const ROUTE_BYTES: usize = 12;
const ATTRIBUTE_BYTES: usize = 4;
const ROUTE_TYPE_AT: usize = HEADER_BYTES + 7;

pub fn routed_here(candidates: impl Iterator<Item = IpAddr>) -> nix::Result<Vec<IpAddr>> {
    let kernel = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?;
    let asked = |address| is_routed_here(&kernel, address).map(|is_here| is_here.then_some(address)).transpose();
    candidates.map(|address| address.to_canonical()).filter_map(asked).collect()
}

/// As `ip route get` asks.
fn is_routed_here(kernel: &OwnedFd, address: IpAddr) -> nix::Result<bool> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (AF_INET6, address.octets().to_vec()),
    };
    let attribute_length = ATTRIBUTE_BYTES + octets.len();
    let length = (HEADER_BYTES + ROUTE_BYTES + attribute_length) as u32;
    let header =
        [&length.to_ne_bytes()[..], &RTM_GETROUTE.to_ne_bytes(), &(NLM_F_REQUEST as u16).to_ne_bytes(), &[0; 8]];
    let route = [&[family as u8, 8 * octets.len() as u8][..], &[0; ROUTE_BYTES - 2]];
    let attribute = [&(attribute_length as u16).to_ne_bytes()[..], &RTA_DST.to_ne_bytes(), &octets];
    write(kernel, &[header.concat(), route.concat(), attribute.concat()].concat())?;
    // With no route at all, the reply is an error message.
    let mut reply = [0; ROUTE_TYPE_AT + 1];
    read(kernel, &mut reply)?;
    Ok(reply[4..6] == RTM_NEWROUTE.to_ne_bytes() && reply[ROUTE_TYPE_AT] == RTN_LOCAL)
}
