//! Keeps the guards in place while the host creates and replaces files under them.
//!
//! The kernel's directory notifications (dnotify) say when to look again. Unlike inotify they cost nothing to close,
//! and 200 runs at once do not use up a per-user limit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use porta_layout::{Kind, Layout, Suspects};
use porta_plan::Effect;

use super::brokering::Findings;
use super::mounts::Mounts;
use super::sys;
use crate::hold;
use crate::report::Held;

/// How often to look where a directory cannot be watched.
const POLLING: Duration = Duration::from_millis(40);
/// In a busy directory, rest this many times as long as a look takes, up to `POLLING`.
const REST: u32 = 40;
/// Rest that a quiet spell saves up, so that a few changes in a row are each met at once.
const SAVED_REST: Duration = Duration::from_millis(200);

pub struct Watch<'a> {
    pub layout: Layout<'a>,
    pub held: Vec<Held>,
    mounts: Option<Mounts>,
    suspects: Suspects,
    /// If it does the writing.
    broker: Option<Arc<Findings>>,
    /// By device and inode.
    directories: BTreeMap<(u64, u64), File>,
    due: Option<Instant>,
    rested: Instant,
}

impl<'a> Watch<'a> {
    pub fn new(layout: Layout<'a>, mounts: Option<Mounts>, broker: Option<Arc<Findings>>) -> Self {
        let suspects = if broker.is_some() { Suspects::none() } else { Suspects::at_launch(&layout) };
        Self {
            layout,
            held: Vec::new(),
            mounts,
            suspects,
            broker,
            directories: BTreeMap::new(),
            due: None,
            rested: Instant::now().checked_sub(SAVED_REST).unwrap_or_else(Instant::now),
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn notice_change(&mut self) {
        self.due = Some(self.rested);
    }

    pub fn refresh_if_due(&mut self, now: Instant) -> Result<(), String> {
        if self.due.take_if(|due| *due <= now).is_none() {
            return Ok(());
        }
        self.layout.refresh()?;
        let urgent = self.suspects.urgent(&self.layout);
        self.held.extend(urgent.iter().filter_map(|path| hold::hold(path, &self.layout.plan.policy)));
        match &self.broker {
            Some(findings) => findings.note_refreshed(&self.layout.rules),
            None => self.suspects.update(&self.layout),
        }
        if let Some(mounts) = &mut self.mounts {
            mounts.guard(&self.layout)?;
            mounts.regrant_replaced_files(&self.layout);
            // Without it, names stop resolving, which is safe.
            let _ = mounts.keep_stub_resolver();
        }
        let (is_complete, has_grown) = self.watch_directories();
        let owed = self.rested.max(now.checked_sub(SAVED_REST).unwrap_or(now)) + now.elapsed() * REST;
        self.rested = owed.min(Instant::now() + POLLING.max(now.elapsed()));
        // What changed in a directory before it was watched sent no signal.
        self.due = if has_grown { Some(now) } else { (!is_complete).then(|| self.rested.max(now + POLLING)) };
        Ok(())
    }

    /// Returns whether every directory is watched, and whether any is newly so.
    fn watch_directories(&mut self) -> (bool, bool) {
        let guards = self.layout.rules.iter().filter(|rule| {
            matches!(rule.effect, Effect::Protect | Effect::Close | Effect::ReadOnly | Effect::Read | Effect::System)
        });
        let parents: BTreeSet<&Path> = guards.flat_map(|rule| rule.path.ancestors().skip(1)).collect();
        let (mut before, mut is_complete, mut has_grown) = (std::mem::take(&mut self.directories), true, false);
        for path in parents {
            let Some(found) = path.symlink_metadata().ok().filter(|found| found.is_dir()) else { continue };
            let key = (found.dev(), found.ino());
            let start = || {
                let directory = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path).ok()?;
                sys::signal_on_change(&directory).ok()?;
                has_grown = true;
                Some(directory)
            };
            match self.directories.remove(&key).or_else(|| before.remove(&key)).or_else(start) {
                Some(directory) => drop(self.directories.insert(key, directory)),
                // Nothing can be reached through a directory that cannot even be searched.
                None => {
                    is_complete &=
                        path.join(".").symlink_metadata().is_err() || self.layout.kind(path) != Kind::Directory
                }
            }
        }
        (is_complete, has_grown)
    }

    /// Once the last process has gone: what must be held.
    pub fn finish(&mut self) -> BTreeSet<PathBuf> {
        self.mounts.iter_mut().for_each(Mounts::lift_late);
        self.suspects.found(&self.layout)
    }
}
