//! A project in memory, and the policies in `golden/` as inputs for it.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use porta_plan::Printable;
use porta_policy::source::{self, KEYS};
use porta_policy::{Compiled, Host, Located, Problems, Request, Target};

/// Between the parts of an input: porta.toml, flags one to a line, team.toml, and a module's manifest.
pub const PART: char = '\u{1e}';

const PROJECT: &str = "/home/u/project";
const LINKS: [(&str, &str); 2] = [("/home/u/project/link", "/home/u/.ssh"), ("/bin", "/usr/bin")];

struct Project<'a> {
    files: [(&'static str, &'a str); 3],
}

impl Host for Project<'_> {
    fn home(&self) -> &Path {
        Path::new("/home/u")
    }

    fn read(&self, path: &Path, _max_bytes: usize) -> io::Result<String> {
        let path = self.locate(path).path;
        let found = self.files.iter().find(|(name, _)| path.strip_prefix(PROJECT) == Ok(Path::new(name)));
        found.map(|(_, text)| (*text).to_owned()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn locate(&self, written: &Path) -> Located {
        let (mut path, mut links) = (PathBuf::from("/"), Vec::new());
        for component in written.components() {
            match component {
                Component::Normal(name) => path.push(name),
                Component::ParentDir => _ = path.pop(),
                _ => {}
            }
            if let Some((_, to)) = LINKS.iter().find(|(link, _)| path.as_os_str() == *link) {
                links.push(std::mem::replace(&mut path, to.into()));
            }
        }
        Located { exists: !path.ends_with("absent"), is_stream: path.starts_with("/dev/fd"), path, links }
    }
}

pub fn compile(input: &str) -> Result<Compiled, Problems> {
    let mut parts = input.split(PART);
    let [file, flags, preset, manifest] = [(); 4].map(|()| parts.next().unwrap_or_default());
    let host = Project { files: [("porta.toml", file), ("team.toml", preset), ("tool.manifest.json", manifest)] };
    let (project, name) = (Path::new(PROJECT), Path::new("porta.toml"));
    let (mut entries, mut problems) = (Vec::new(), Problems::default());
    if !file.is_empty() {
        entries = source::read_project_file(&project.join(name), name, &host, &mut problems);
    }
    // No argument of a program holds a NUL.
    for line in flags.lines().filter(|line| !line.contains('\0')) {
        let (flag, value) = line.split_once(' ').unwrap_or((line, ""));
        for key in KEYS.iter().filter(|key| key.flag == Some(flag)) {
            source::read_flag(key, value, project, &mut entries, &mut problems);
        }
    }
    let request = Request { project, target: Target::PORTABLE, grants_must_exist: true };
    porta_policy::compile(entries, problems, &host, request)
}

/// Each with the default preset and with none, which is many times faster.
pub fn examples() -> Vec<String> {
    let mut examples = Vec::new();
    for text in ["golden/plans", "golden/diagnostics", "golden/diffs"].into_iter().flat_map(policies_in) {
        let flags = text.lines().next().and_then(|line| line.strip_prefix("# flags:")).unwrap_or_default();
        let flags = flags.replace(" -v ", " --mount ").replace(" -e ", " --env ").replace(" --", "\n");
        let rest = r#"[read]
deny = ["~/.team-keys"]"#;
        let manifest = r#"{"capabilities":["fs"],"entry":"go"}"#;
        examples
            .extend(["", "\npreset none"].map(|more| format!("{text}{PART}{flags}{more}{PART}{rest}{PART}{manifest}")));
    }
    examples.extend(policies_in("presets").map(|text| format!("{PART}preset team.toml{PART}{text}")));
    examples
}

fn policies_in(directory: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(directory)).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
        .into_iter()
        .filter(|path| path.extension() == Some("toml".as_ref()))
        .map(|path| fs::read_to_string(path).unwrap())
}

/// Nothing in it can drive a terminal, or hide from a reader.
pub fn assert_printable(text: &str) {
    let is_shown = |character| matches!(character, '\n' | '\t') || Printable::is_visible(character);
    assert!(text.chars().all(is_shown), "{text:?}");
}
