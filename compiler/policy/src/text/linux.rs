//! The text of the Linux lowerings. What all three have in common is said once.

use std::fmt::{self, Display, Formatter, Write};
use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use porta_plan::linux::{
    Answer, Broker, Condition, Confinement, Filter, Linux, PathGrant, PortGrant, Refusal, Ruleset, Seal, rights,
};
use porta_plan::{Effect, Gap, Lookup, Quoted};

use super::file_verb;

const ALL_THREE: u8 = 0b111;
const X32: &str = "seccomp refuse x32 ENOSYS";

pub fn write(out: &mut String, linux: &Linux) -> fmt::Result {
    let all = [&linux.with_namespaces, &linux.without_namespaces, &linux.without_broker].map(lines);
    let (holders, [first, second, third]) = tally(all.each_ref().map(Vec::as_slice));
    let only = |out: &mut String, indexes: &[usize], is_shared| {
        let lines = indexes.iter().filter_map(|&index| holders.get_index(index));
        lines.filter(|(_, lists)| (**lists == ALL_THREE) == is_shared).try_for_each(|(line, _)| writeln!(out, "{line}"))
    };

    out.push_str("\n[on every host]\n");
    only(out, &first, true)?;
    out.push_str("\n[with namespaces]\n");
    mounts(out, linux)?;
    only(out, &first, false)?;
    out.push_str("\n[without namespaces]\n");
    only(out, &second, false)?;
    out.push_str("\n[without namespaces or the broker]\n");
    for gap in [Gap::ClosedPaths, Gap::ProtectedNames, Gap::ReadOnlyMounts] {
        writeln!(out, "gap {gap} if-inside-writable")?;
    }
    only(out, &third, false)?;
    if let Some(proxy) = &linux.proxy {
        out.push_str("\n[porta-proxy itself]\n");
        lines(proxy).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    linux.seal.iter().try_for_each(|seal| write_seal(out, seal))
}

fn write_seal(out: &mut String, Seal { loading, running }: &Seal) -> fmt::Result {
    let running: Vec<_> = filter(running).collect();
    out.push_str("\n[the guest, which has no directory and no network]\n");
    running.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    out.push_str("\n[and while its code loads, if nothing needs a supervisor]\nlandlock allow compiled-code read\n");
    lines(loading).iter().filter(|line| !running.contains(line)).try_for_each(|line| writeln!(out, "{line}"))
}

pub fn refused_on_every_host(linux: &Linux) -> impl Iterator<Item = String> {
    let all = [&linux.with_namespaces, &linux.without_namespaces, &linux.without_broker];
    let (holders, _) = tally(all.map(|confinement| &*confinement.seccomp.refusals));
    let shared = holders.into_iter().filter(|(_, lists)| *lists == ALL_THREE);
    shared.map(|(refusal, _)| Line::Seccomp(refusal).to_string()).chain([X32.into()])
}

/// Each distinct item, with a bit for each list that holds it; and the lists, as indexes of those.
fn tally<T: Eq + Hash>(lists: [&[T]; 3]) -> (IndexMap<&T, u8, RandomState>, [Vec<usize>; 3]) {
    let mut holders = IndexMap::with_capacity_and_hasher(lists[1].len() + lists[0].len(), RandomState::default());
    let indexes = [0, 1, 2].map(|list| {
        let index = |item| {
            let entry = holders.entry(item);
            let index = entry.index();
            *entry.or_default() |= 1 << list;
            index
        };
        lists[list].iter().map(index).collect()
    });
    (holders, indexes)
}

fn mounts(out: &mut String, linux: &Linux) -> fmt::Result {
    for namespace in &linux.namespaces {
        writeln!(out, "namespace {}", format!("{namespace:?}").to_lowercase())?;
    }
    out.push_str("mount read-only /\n");
    for rule in linux.mounts.iter().filter(|rule| !matches!(rule.effect, Effect::System | Effect::Unlisted)) {
        let if_absent = match (rule.effect, rule.lookup) {
            (Effect::Fresh(_) | Effect::Repositories, _) => "",
            (Effect::Protect, _) => " if-absent=hold",
            (Effect::Close, _) => " if-absent=watch",
            (_, Lookup::Required) => " if-absent=refuse",
            (_, Lookup::Made) => " if-absent=make",
            _ => " if-absent=skip",
        };
        writeln!(out, "mount {} {}{if_absent}", file_verb(rule), rule.place)?;
    }
    if linux.hide_bound_sockets {
        out.push_str("mount cover-sockets $XDG_RUNTIME_DIR if-absent=skip\nmount cover-bound-sockets\n");
    }
    Ok(())
}

/// They are compared before they are spelt out.
#[derive(PartialEq, Eq, Hash)]
enum Line<'a> {
    Text(String),
    /// With the start of its line.
    Path(&'static str, &'a PathGrant),
    Seccomp(&'a Refusal),
}

fn lines(confinement: &Confinement) -> Vec<Line<'_>> {
    let Confinement { gaps, landlock, seccomp, broker } = confinement;
    let mut lines: Vec<_> = gaps.iter().map(|gap| Line::Text(format!("gap {gap}"))).collect();
    lines.extend(ruleset("landlock", landlock));
    lines.extend(filter(seccomp));
    if let Some(Broker { duties, landlock }) = broker {
        let named =
            [(duties.writes, "writes"), (duties.host, "host"), (duties.network, "network"), (duties.explains, "why")];
        lines.extend(named.iter().filter(|(has, _)| *has).map(|(_, name)| Line::Text(format!("broker duty {name}"))));
        lines.extend(ruleset("broker landlock", landlock));
    }
    lines
}

fn filter(filter: &Filter) -> impl Iterator<Item = Line<'_>> {
    let always = ["seccomp kill other-architectures", X32].map(|line| Line::Text(line.into()));
    always.into_iter().chain(filter.refusals.iter().map(Line::Seccomp))
}

fn ruleset<'a>(start: &'static str, landlock: &'a Ruleset) -> impl Iterator<Item = Line<'a>> {
    let handled = [
        ("handle", Bits(landlock.handled_fs, FS)),
        ("handle", Bits(landlock.handled_net, NET)),
        ("scope", Bits(landlock.scopes, SCOPES)),
    ];
    let handled = handled.into_iter().filter(|(_, bits)| bits.0 != 0);
    let handled = handled.map(move |(verb, bits)| Line::Text(format!("{start} {verb} {bits}")));
    let port =
        move |grant: &PortGrant| Line::Text(format!("{start} allow port {} {}", grant.port, Bits(grant.rights, NET)));
    handled
        .chain(landlock.paths.iter().map(move |grant| Line::Path(start, grant)))
        .chain(landlock.ports.iter().map(port))
}

impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Refusal { syscall, when, answer } = match self {
            Self::Text(text) => return f.write_str(text),
            Self::Path(start, grant) => {
                let around = if grant.around_closed { " around-closed" } else { "" };
                let unless = if grant.unless_guarded { " read-only-if-guarded" } else { "" };
                return write!(f, "{start} allow {} {}{around}{unless}", grant.place, Bits(grant.rights, FS));
            }
            Self::Seccomp(refusal) => refusal,
        };
        f.write_str(match answer {
            Answer::Fail(_) => "seccomp refuse ",
            Answer::Pretend => "seccomp pretend ",
            Answer::Broker => "seccomp broker ",
            Answer::Allow => "seccomp allow ",
        })?;
        Quoted(&**syscall).fmt(f)?;
        for &Condition { argument, mask, equal, value } in when {
            write!(f, " arg{argument}")?;
            if mask != u32::MAX {
                write!(f, "&{mask:#x}")?;
            }
            write!(f, "{}{value:#x}", if equal { "==" } else { "!=" })?;
        }
        if let Answer::Fail(errno) = answer { write!(f, " {errno:?}") } else { Ok(()) }
    }
}

type BitNames = &'static [(u64, &'static str)];

struct Bits(u64, BitNames);

impl Display for Bits {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = self.1.iter().filter(|(bit, _)| self.0 & bit != 0).flat_map(|(_, name)| [",", name]);
        names.skip(1).try_for_each(|part| f.write_str(part))
    }
}

const FS: BitNames = &[
    (rights::EXECUTE, "execute"),
    (rights::READ_FILE, "read"),
    (rights::READ_DIR, "list"),
    (rights::WRITE_FILE, "write"),
    (rights::TRUNCATE, "truncate"),
    (rights::MAKE, "make"),
    (rights::REMOVE, "remove"),
    (rights::REFER, "move"),
    (rights::MAKE_DEVICE, "make-device"),
    (rights::IOCTL_DEV, "ioctl"),
    (rights::RESOLVE_UNIX, "connect-unix"),
];
const NET: BitNames = &[
    (rights::BIND_TCP, "bind-tcp"),
    (rights::CONNECT_TCP, "connect-tcp"),
    (rights::BIND_UDP, "bind-udp"),
    (rights::SEND_UDP, "send-udp"),
];
const SCOPES: BitNames = &[(rights::SCOPE_ABSTRACT_SOCKETS, "abstract-sockets"), (rights::SCOPE_SIGNALS, "signals")];
