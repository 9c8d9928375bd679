//! Rules that contradict each other, or that could only be dropped.

use std::path::Path;

use porta_plan::{
    CredentialSource, Effect, FileRule, Platform, Policy, Quoted, Root, Roots, Rule, Rules, System, sbpl,
};

use crate::resolve::{Notes, Subject};
use crate::{MAX_RULES, Problem, Problems, lower};

pub fn check(policy: &Policy, notes: &Notes, roots: &Roots, problems: &mut Problems) {
    let writable = policy.files.iter().filter(|rule| rule.effect == Effect::Write).count();
    if policy.files.len() + writable * policy.protected_names.len() > MAX_RULES {
        let help = "each protected name counts once for each writable mount; mount a parent directory instead";
        problems.push(Problem::new(format!("the policy has more than the limit of {MAX_RULES} rules")).help(help));
        return problems.stop();
    }
    let files: Vec<_> = policy.files.iter().collect();
    let bound = files.iter().enumerate().map(|(index, rule)| Rule {
        path: roots.bind(&rule.place),
        effect: rule.effect,
        source: Some(index),
    });
    let checker = Checker { policy, notes, rules: Rules::new(bound.collect()), files: &files };
    // Most rules close a path, and there is only one that cannot be closed.
    for rule in files.iter().filter(|rule| rule.effect != Effect::Close || rule.place.path.as_os_str().is_empty()) {
        let problem = checker.file(rule, &roots.bind(&rule.place));
        problems.extend(problem.map(|problem| notes.locate(problem, &Subject::File(rule.effect, rule.place.clone()))));
    }
    let credentials = policy.network.proxy().map(|proxy| &proxy.credentials);
    for (name, credential) in credentials.into_iter().flatten() {
        if matches!(&credential.source, CredentialSource::File(place) if checker.rules.closing(&roots.bind(place)).is_none())
        {
            let problem = Problem::new("--allow-read would let the command read this credential's file");
            problems.push(notes.locate(problem.help("leave one of the two out"), &Subject::Credential(name.clone())));
        }
    }
}

/// What one of `systems` could not enforce.
pub fn on_systems(policy: &Policy, notes: &Notes, roots: &Roots, systems: &[System], problems: &mut Problems) {
    let is_wanted = |platform| systems.iter().any(|system| system.platform() == platform);
    for platform in Platform::ALL.into_iter().filter(|&platform| is_wanted(platform)) {
        for (gap, subject) in lower::certain_gaps(policy, platform) {
            let problem = Problem::new(format!("{} cannot enforce this: {}", platform.name(), gap.consequence()));
            let problem = problem.help(format!("leave it out, or add --accept-gap {gap}"));
            problems.extend((!policy.accepted_gaps.contains(&gap)).then(|| notes.locate(problem, &subject)));
        }
    }
    if notes.landlock_abi.is_some() && !is_wanted(Platform::Linux) {
        problems.push(Problem::new("macos has no Landlock").help("leave `landlock-abi` out"));
    }
    for rule in policy.files.iter().filter(|rule| is_wanted(Platform::Macos) && Platform::Macos.takes(rule.only)) {
        if let Err(unprintable) = sbpl::escaped(roots.bind(&rule.place).as_os_str()) {
            let subject = Subject::File(rule.effect, rule.place.clone());
            problems
                .push(notes.locate(Problem::new(unprintable.to_string()).help("name a directory above it"), &subject));
        }
    }
}

struct Checker<'a> {
    policy: &'a Policy,
    notes: &'a Notes,
    rules: Rules,
    files: &'a [&'a FileRule],
}

impl Checker<'_> {
    fn file(&self, rule: &FileRule, path: &Path) -> Option<Problem> {
        let fault = |message: &str, help: &str| Some(Problem::new(message).help(help));
        let is_host_shm = path.starts_with("/dev/shm");
        match rule.effect {
            Effect::Device if !path.starts_with("/dev") || is_host_shm || path.starts_with("/dev/pts") => {
                fault("this is not a device", "name one under /dev; for a file or directory, use -v")
            }
            Effect::Device if path == Path::new("/dev") => fault("/dev cannot be opened whole", "name each device"),
            Effect::Write if path == Path::new("/") => {
                fault("with / writable there is no sandbox", "mount the directories that the command writes")
            }
            Effect::Write if path.starts_with("/sys") => fault("/sys is never writable", "add `:ro`"),
            Effect::Write | Effect::ReadOnly | Effect::Read if path.starts_with("/proc") => {
                fault("the run has a /proc of its own", "leave this out")
            }
            Effect::Write | Effect::ReadOnly | Effect::Read if path.starts_with("/dev") && !is_host_shm => {
                fault("the run has a /dev of its own", "open a device with --allow-device")
            }
            Effect::Write | Effect::ReadOnly if self.policy.private_tmp && path == Path::new("/tmp") => {
                fault("/tmp cannot be both mounted and private", "mount a directory inside it, or leave one rule out")
            }
            Effect::Write | Effect::ReadOnly if rule.place.root != Root::State => self.mount(rule, path),
            Effect::Close if rule.place.root == Root::Absolute && path == Path::new("/") => {
                fault("with / closed nothing can start", "use `--read-policy strict`")
            }
            _ => None,
        }
    }

    fn mount(&self, rule: &FileRule, path: &Path) -> Option<Problem> {
        if let Some(closing) = self.rules.closing(path) {
            let message = format!("this mount lies in {}, which is closed{}", closing.path.display(), self.by(closing));
            return Some(Problem::new(message).help(format!("lift that with `--allow-read {}`", Quoted(path))));
        }
        if rule.effect == Effect::ReadOnly {
            return None;
        }
        let view = self.rules.view(path).filter(|view| view.effect == Effect::ReadOnly && view.path == path);
        if let Some(view) = view {
            let message = format!("this path is also mounted read-only{}", self.by(view));
            return Some(Problem::new(message).help("keep one of the two"));
        }
        let mut outer_mounts = path.ancestors().skip(1).filter(|outer| {
            self.rules.view(outer).is_some_and(|view| view.effect == Effect::Write && view.path == *outer)
        });
        let name = outer_mounts.find_map(|outer| {
            let inner = path.strip_prefix(outer).ok()?;
            inner.ancestors().find_map(|name| self.policy.protected_names.get(name.to_str()?))
        })?;
        let message = format!("this mount lies in `{name}`, which is protected");
        Some(Problem::new(message).help(format!("lift that with `--unprotect {name}`")))
    }

    fn by(&self, rule: &Rule) -> String {
        let subject = rule.source.map(|index| Subject::File(rule.effect, self.files[index].place.clone()));
        let origin = subject.and_then(|subject| self.notes.origins.get(&subject));
        origin.map(|origin| format!(" (by {origin})")).unwrap_or_default()
    }
}
