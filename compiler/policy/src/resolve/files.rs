//! Paths to places, and the rules on them.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

use porta_plan::{Effect, FileRule, Lookup, Place, ReadPolicy, Root, STATE};

use super::{Resolver, Subject};
use crate::Problem;
use crate::source::{Kind, Origin, Protected, Spelling};

/// What `git init`, `clone`, `worktree add` and `submodule` write, and the settings that people add by hand at once.
/// None of them names a program or another config file.
const INERT_GIT_CONFIG: &str = "branch.*.merge branch.*.rebase branch.*.remote commit.gpgsign core.autocrlf \
    core.bare core.eol core.filemode core.ignorecase core.logallrefupdates core.precomposeunicode \
    core.repositoryformatversion core.sparsecheckout core.sparsecheckoutcone core.symlinks core.worktree \
    extensions.* gc.auto index.sparse init.defaultbranch lfs.repositoryformatversion pull.ff pull.rebase \
    push.autosetupremote push.default remote.*.fetch remote.*.mirror remote.*.partialclonefilter \
    remote.*.promisor remote.*.pushurl remote.*.tagopt remote.*.url submodule.*.active submodule.*.url \
    submodule.active user.email user.name";

impl Resolver<'_> {
    pub(super) fn add(&mut self, effect: Effect, place: Place, lookup: Lookup, origin: &Origin) -> Subject {
        self.policy.files.insert(FileRule { effect, place: place.clone(), lookup, only: origin.only });
        Subject::File(effect, place)
    }

    pub(super) fn guard(&mut self, effect: Effect, path: &Spelling, origin: &Origin) -> Subject {
        self.add(effect, self.guarded(path, origin), Lookup::Follow, origin)
    }

    /// Places a path that is taken away. Its symlinks stay in it, for the launch to follow as they are then.
    pub(super) fn guarded(&self, spelling: &Spelling, origin: &Origin) -> Place {
        let (Spelling::UnderHome(written) | Spelling::Plain(written)) = spelling;
        let climbs = parts(written).any(|part| part == b"..");
        match spelling {
            Spelling::UnderHome(path) if !climbs => return Place::new(Root::Home, tidy(path)),
            // A preset means the same file wherever it is used.
            Spelling::Plain(path) if !climbs && path.is_absolute() && origin.kind() == Kind::Preset => {
                return Place::absolute(tidy(path));
            }
            _ => {}
        }
        let path = tidy(&spelling.absolute(origin, &self.roots.home)).into_owned();
        let climbed = path.ancestors().find(|ancestor| ancestor.ends_with(".."));
        match climbed.and_then(|climbed| Some((climbed, path.strip_prefix(climbed).ok()?))) {
            Some((climbed, rest)) => self.placed(spelling, origin, &tidy(&self.host.locate(climbed).path.join(rest))),
            None => self.placed(spelling, origin, &path),
        }
    }

    /// Places a path that is given. Its symlinks are followed now, so the plan shows what is really granted.
    pub(super) fn grant(&mut self, effect: Effect, spelling: &Spelling, origin: &Origin) -> (Subject, PathBuf) {
        let written = spelling.absolute(origin, &self.roots.home);
        let located = self.host.locate(&written);
        let lookup = if effect == Effect::Read { Lookup::Optional } else { Lookup::Required };
        if !located.exists && lookup == Lookup::Required {
            self.notes.absent.push(absent_grant(effect, spelling, &located.path).at(origin));
        }
        if matches!(effect, Effect::Read | Effect::Device) {
            // In a closed directory or the private /dev, the name that was asked for must still lead there.
            for link in located.links.iter().filter(|link| link.file_name() == written.file_name()) {
                let subject = self.add(effect, self.placed(spelling, origin, link), Lookup::Link, origin);
                self.notes.origins.insert(subject, origin.clone());
            }
        }
        (self.add(effect, self.placed(spelling, origin, &located.path), lookup, origin), located.path)
    }

    pub(super) fn mount(&mut self, spelling: &Spelling, writable: bool, origin: &Origin) -> Subject {
        let (subject, path) = self.grant(if writable { Effect::Write } else { Effect::ReadOnly }, spelling, origin);
        self.notes.mounts.push((path, writable));
        subject
    }

    pub(super) fn protect_source(&mut self, path: Spelling, origin: &Origin) {
        if !self.host.locate(&path.absolute(origin, &self.roots.home)).is_stream {
            let place = self.guarded(&path, origin);
            self.notes.origins.entry(Subject::File(Effect::Protect, place.clone())).or_insert(origin.clone());
            self.policy.sources.insert(place);
        }
    }

    /// A file means the same on every machine, so its paths hang from the root that they were written from.
    pub(super) fn placed(&self, spelling: &Spelling, origin: &Origin, path: &Path) -> Place {
        let by_project = || self.roots.place_by_project(path);
        match spelling {
            Spelling::UnderHome(_) if path.starts_with(&*self.roots.home) => {
                Place::new(Root::Home, path.strip_prefix(&*self.roots.home).unwrap_or(path))
            }
            Spelling::Plain(written) if origin.kind() != Kind::Flag && written.is_absolute() => Place::absolute(path),
            // Unless it is a symlink that leads out.
            Spelling::Plain(written)
                if origin.kind() != Kind::Flag
                    && origin.directory().starts_with(&*self.roots.project)
                    && (written.starts_with("..") || by_project().is_in_project()) =>
            {
                by_project()
            }
            _ => self.roots.place(path),
        }
    }

    pub(super) fn finish_files(&mut self) {
        if let Some(origin) = self.later.default_mount.take()
            && !self.notes.mounts.iter().any(|(path, _)| path == origin.directory())
        {
            let subject = self.mount(&Spelling::Plain(".".into()), true, &origin);
            self.notes.mounts.rotate_right(1);
            self.notes.origins.insert(subject, origin);
        }
        self.unprotect();
        let is_presets =
            self.notes.origins.get(&Subject::PrivateTmp).is_some_and(|origin| origin.kind() == Kind::Preset);
        if is_presets && self.notes.mounts.iter().any(|(path, _)| *path == self.host.locate("/tmp".as_ref()).path) {
            self.policy.private_tmp = false;
        }
        let (in_home, tools) = (std::mem::take(&mut self.later.in_home), std::mem::take(&mut self.later.tools));
        let reads = self.policy.reads;
        let in_home = in_home.into_iter().filter(|_| reads == ReadPolicy::HomeClosed);
        for (path, origin) in in_home.chain(tools.into_iter().filter(|_| reads != ReadPolicy::Open)) {
            if self.is_the_projects_to_point(&self.roots.bind(&self.guarded(&path, &origin))) {
                continue;
            }
            let subject = self.guard(Effect::System, &path, &origin);
            self.notes.origins.insert(subject, origin);
        }
        self.policy.sources.insert(Place::new(Root::Home, STATE));
        if !self.policy.repository_names.is_empty() {
            self.policy.inert_git_config = INERT_GIT_CONFIG.split(' ').map(str::to_owned).collect();
        }
        match self.later.program.take() {
            Some(program) => self.policy.command.insert(0, program),
            None if self.policy.command.is_empty() => {}
            None => self.problems.push(Problem::new("`args` needs a command").help("add `command` under [runtime]")),
        }
    }

    /// Whether a run, or whoever wrote the project, can choose where `path` leads. No diff would show that.
    fn is_the_projects_to_point(&self, path: &Path) -> bool {
        let (mounts, project) = (&self.notes.mounts, &*self.roots.project);
        let is_writable = |path: &Path| mounts.iter().any(|(mount, writable)| *writable && path.starts_with(mount));
        let is_cloned = |link: &Path| link.starts_with(project) && !self.roots.home.starts_with(project);
        is_writable(path) || self.host.locate(path).links.iter().any(|link| is_writable(link) || is_cloned(link))
    }

    pub(super) fn unprotect(&mut self) {
        for (protected, origin) in std::mem::take(&mut self.later.unprotected) {
            // Asked of the origins, which never forget, so that lifting a name twice is no error.
            let (subject, word) = match protected {
                Protected::Name(name) => {
                    self.policy.protected_names.remove(&name);
                    match name.strip_prefix(".git/") {
                        Some(inner) if !self.notes.origins.contains_key(&Subject::Name(name.clone())) => {
                            self.policy.repository_names.remove(inner);
                            (Subject::RepositoryName(inner.to_owned()), name)
                        }
                        _ => (Subject::Name(name.clone()), name),
                    }
                }
                Protected::Path(path) => {
                    let rule = FileRule::new(Effect::Protect, self.guarded(&path, &origin), Lookup::Follow);
                    self.policy.files.remove(&rule);
                    (Subject::File(rule.effect, rule.place.clone()), rule.place.to_string())
                }
            };
            self.notes.origins.insert(Subject::Unprotect(word.clone()), origin.clone());
            if !self.notes.origins.contains_key(&subject) {
                let in_git: Vec<_> = self.policy.repository_names.iter().map(|name| format!(".git/{name}")).collect();
                let known = self.policy.protected_names.iter().chain(&in_git).map(String::as_str);
                self.problems
                    .push(Problem::new(format!("`{word}` is not protected")).at(&origin).suggest(&word, known));
            }
        }
    }
}

fn parts(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.as_os_str().as_encoded_bytes().split(|&byte| byte == b'/')
}

fn tidy(path: &Path) -> Cow<'_, Path> {
    match parts(path).skip(path.is_absolute().into()).any(|part| matches!(part, b"" | b".")) {
        true => Cow::Owned(path.components().filter(|part| *part != Component::CurDir).collect()),
        false => Cow::Borrowed(path),
    }
}

fn absent_grant(effect: Effect, spelling: &Spelling, path: &Path) -> Problem {
    let (Spelling::Plain(written) | Spelling::UnderHome(written)) = spelling;
    let written = written.to_string_lossy();
    let help = match effect {
        Effect::Socket if written.starts_with('@') => "an abstract socket cannot be opened; give the server a path",
        Effect::Write | Effect::ReadOnly if written.contains(':') => {
            "a mount is one path, seen where it is; only a final `:ro` is a marker"
        }
        _ => "create it first, or correct the path",
    };
    Problem::new(format!("{} does not exist", path.display())).help(help)
}
