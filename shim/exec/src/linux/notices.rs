//! What is said, or refused, before the command starts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::statfs::{self, statfs};
use nix::unistd::{AccessFlags, access, getegid, geteuid};
use porta_layout::Layout;
use porta_plan::{Effect, Gap, Printable};

use super::{Mode, probe};
use crate::{Run, say};

/// The gaps that this run has, or a refusal if the plan does not accept them all.
pub(super) fn open_gaps(run: &Run, mode: Mode<'_>, layout: &Layout<'_>) -> Result<BTreeSet<Gap>, String> {
    let mut gaps = mode.confinement(run).gaps.clone();
    let (reason, paths) = match mode {
        Mode::Namespaces => return Ok(gaps),
        Mode::NoNamespaces(reason) => (format!("this host refuses namespaces ({reason})"), BTreeMap::new()),
        Mode::NoBroker(reasons) if run.plan.policy.explains => {
            return Err(format!("--why needs the broker: {reasons}"));
        }
        Mode::NoBroker(reasons) => (reasons.to_owned(), layout.gaps_without_mounts()),
    };
    gaps.extend(paths.keys());
    let refused = &gaps - &run.plan.policy.accepted_gaps;
    if refused.is_empty() {
        return Ok(gaps);
    }
    let describe = |gap: &Gap| {
        let example = paths.get(gap).map(|path| format!(" ({})", Printable(path))).unwrap_or_default();
        format!("  {gap}: {}{example}\n", gap.consequence())
    };
    let flag = format!("--accept-gap {}", Gap::list(refused.iter().copied()));
    let accept = match &run.handoff.command_line {
        Some((before, after)) => format!("Or accept these gaps:\n  {before} {flag}{after}"),
        None => format!("Or accept these gaps, by compiling the plan again with:\n  {flag}"),
    };
    let list: String = refused.iter().map(describe).collect();
    Err(format!("{reason}. So:\n{list}{}\n{accept}", probe::namespace_remedy()))
}

pub(super) fn before_run(run: &Run, mode: Mode<'_>, layout: &Layout<'_>, gaps: &BTreeSet<Gap>) {
    crate::summary::accepted(gaps);
    for rule in run.plan.policy.files.iter().filter(|rule| rule.effect == Effect::Write) {
        let path = run.launch.roots.bind(&rule.place);
        if layout.rules.writes_host(&path) && belongs_to_another(&path) {
            let cause = "it belongs to another user, and the command has no capabilities";
            say(format_args!("{} is mounted writable, but cannot be written: {cause}", Printable(&path)));
        }
        if matches!(mode, Mode::NoNamespaces(_)) && layout.rules.beneath(&path).any(|rule| rule.effect == Effect::Close)
        {
            let remedy = "they can in a directory of it that exists now";
            say(format_args!(
                "{} holds a closed path, so without namespaces programs made at its top cannot be run; {remedy}",
                Printable(&path)
            ));
        }
        if is_docker_desktop_share(&path) {
            let remedy = "write to a Docker volume or a tmpfs, and copy out afterwards";
            say(format_args!(
                "{} is a Docker Desktop share, where Landlock lets files be created but not written; {remedy}",
                Printable(&path)
            ));
        }
    }
}

fn belongs_to_another(path: &Path) -> bool {
    let Some(found) = path.metadata().ok().filter(|found| found.uid() != geteuid().as_raw()) else { return false };
    // Without namespaces, root is asking with capabilities that the command will not have.
    let shared = if found.gid() == getegid().as_raw() { 0o020 } else { 0o002 };
    (geteuid().is_root() && found.mode() & shared == 0) || access(path, AccessFlags::W_OK) == Err(Errno::EACCES)
}

fn is_docker_desktop_share(path: &Path) -> bool {
    // The mount table is slow to read, so the usual filesystems are spared it.
    let usual = [statfs::EXT4_SUPER_MAGIC, statfs::XFS_SUPER_MAGIC, statfs::BTRFS_SUPER_MAGIC, statfs::TMPFS_MAGIC];
    statfs(path).is_ok_and(|found| !usual.contains(&found.filesystem_type()))
        && fs::read("/proc/self/mounts")
            .is_ok_and(|table| filesystem_of(path, &String::from_utf8_lossy(&table)) == Some("fakeowner"))
}

fn filesystem_of<'a>(path: &Path, table: &'a str) -> Option<&'a str> {
    let mounts = table.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?.replace("\\040", " ");
        path.starts_with(&point).then_some((point.len(), fields.next()?))
    });
    mounts.max_by_key(|&(depth, _)| depth).map(|(_, filesystem)| filesystem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_on_its_deepest_and_latest_mount() {
        let table = "overlay / overlay rw 0 0\nx /my\\040app ext4 rw 0 0\n/run/host_mark/Users /my\\040app fakeowner rw 0 0\n\
                     tmpfs /my\\040app/out tmpfs rw 0 0\n";
        let found = ["/my app/src", "/my app/out/x", "/my apple"].map(|path| filesystem_of(path.as_ref(), table));
        assert_eq!(found, [Some("fakeowner"), Some("tmpfs"), Some("overlay")]);
    }
}
