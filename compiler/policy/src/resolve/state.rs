//! State directories: caches and histories that outlast a run, and that nothing unsandboxed ever reads.

use porta_plan::{Effect, Lookup, Place, Root, StateFile};

use super::{Resolver, Subject};
use crate::source::{Entry, Origin, Setting, Spelling};

impl Resolver<'_> {
    /// First, since presets come before the flag that moves their directories.
    pub(super) fn place_state<'e>(&mut self, entries: impl DoubleEndedIterator<Item = &'e Entry>) {
        self.notes.state = entries.rev().find_map(|Entry { setting, origin }| {
            let Setting::StateDirectory(spelling) = setting else { return None };
            let located = self.host.locate(&spelling.absolute(origin, &self.roots.home));
            // Beneath a name of the project's, so that no preset can aim at what else lies there.
            Some(self.placed(spelling, origin, &located.path).join(self.roots.state.file_name()?))
        });
    }

    /// Grants the first directory of `path`, so that one tool's runs cannot reach what another's keep.
    pub(super) fn in_state(&mut self, path: &str, origin: &Origin) -> Place {
        let state = self.notes.state.clone().unwrap_or_else(|| Place::new(Root::State, ""));
        let directory = state.join(path.split('/').next().unwrap_or(path));
        let subject = self.add(Effect::Write, directory, Lookup::Made, origin);
        self.notes.origins.entry(subject).or_insert(origin.clone());
        state.join(path)
    }

    pub(super) fn state_file(&mut self, path: &str, content: StateFile<Spelling>, origin: &Origin) -> Subject {
        let place = self.in_state(path, origin);
        let mut readable = |source: Spelling| {
            let place = self.guarded(&source, origin);
            self.later.tools.push((source, origin.clone()));
            place
        };
        let content = match content {
            StateFile::Link(target) => StateFile::Link(readable(target)),
            StateFile::Copy(source) => StateFile::Copy(readable(source)),
            StateFile::Seed(text) => StateFile::Seed(text),
        };
        self.policy.state_files.insert((place.clone(), content));
        Subject::StateFile(place)
    }
}
