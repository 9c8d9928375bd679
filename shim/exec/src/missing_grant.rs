//! Turns a bare "Permission denied" into the grant that is missing.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use porta_layout::{Layout, Resolver};
use porta_plan::{Access, Effect, Printable, Quoted, ReadPolicy, Rules};

use crate::Run;
pub use crate::program::candidates;

/// As deep as the kernel nests interpreters.
const MAX_INTERPRETERS: usize = 5;

/// Why the policy keeps `program` from starting, if it does.
pub(crate) fn to_start(program: &Path, run: &Run, layout: &Layout<'_>) -> Option<String> {
    let path = lacking(program, &run.env, &layout.rules).next()?;
    if let Some(closing) = layout.rules.closing(&path) {
        return Some(format!("{} is closed; --allow-read lifts that", Printable(&closing.path)));
    }
    Some(outside(run, &path, installation(&path, &run.launch.roots.home, &layout.rules)))
}

/// Of `program` and its interpreters, those that cannot be read.
pub fn lacking<'a>(program: &Path, env: &'a [CString], rules: &'a Rules) -> impl Iterator<Item = PathBuf> + use<'a> {
    let chain = std::iter::successors(Some(program.to_owned()), |program| interpreter(program, env));
    chain.take(MAX_INTERPRETERS).filter_map(|path| unreadable(&path, rules))
}

/// An installation keeps its libraries beside its `bin`. Never home, or a directory with something closed in it.
pub fn installation<'a>(program: &'a Path, home: &Path, rules: &Rules) -> &'a Path {
    let directory = program.parent().unwrap_or(program);
    let mut grants = directory.parent().filter(|_| directory.ends_with("bin")).into_iter().chain([directory]);
    let holds_closed = |grant: &Path| rules.beneath(grant).any(|rule| rule.effect == Effect::Close);
    grants.find(|grant| !home.starts_with(grant) && !holds_closed(grant)).unwrap_or(program)
}

/// A likely cause of a failure under a narrow read policy: an interpreter that `env` looks up, or an argument that is a path.
pub(crate) fn after_failure(run: &Run, layout: &Layout<'_>) -> Option<String> {
    if run.plan.policy.reads == ReadPolicy::Open {
        return None;
    }
    let readable = |program: &PathBuf| program.exists() && unreadable(program, &layout.rules).is_none();
    let program = candidates(&run.command[0], &run.env).find(readable);
    program.and_then(|program| to_start(&program, run, layout)).or_else(|| {
        let mut paths = run.command[1..].iter().filter_map(|argument| unreadable(argument.as_ref(), &layout.rules));
        paths.find(|path| layout.rules.closing(path).is_none() && path.is_file()).map(|path| outside(run, &path, &path))
    })
}

fn outside(run: &Run, path: &Path, grant: &Path) -> String {
    let reads = run.plan.policy.reads.name();
    format!("{} is outside what --read-policy {reads} may read; add -v {}:ro", Printable(path), Quoted(grant))
}

fn unreadable(path: &Path, rules: &Rules) -> Option<PathBuf> {
    let found = Resolver::default().resolve(&std::path::absolute(path).ok()?);
    let is_refused = !rules.decide(Access::Read, &found.path).allowed;
    (is_refused && (found.kind.exists() || rules.closing(&found.path).is_some())).then_some(found.path)
}

fn head(program: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    program.is_file().then(|| File::open(program).ok()?.take(4096).read_to_end(&mut head).ok())??;
    Some(head)
}

/// Whether a shell would take this for a script with no `#!`.
pub(crate) fn is_text(program: &Path) -> bool {
    head(program).is_some_and(|head| !head.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0))
}

fn interpreter(program: &Path, env: &[CString]) -> Option<PathBuf> {
    let head = head(program)?;
    let Some(script) = head.strip_prefix(b"#!") else { return elf_loader(&head) };
    let line = script.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).map(OsStr::from_bytes);
    let first = Path::new(words.next()?);
    match words.find(|word| !word.as_bytes().starts_with(b"-")).filter(|_| first.ends_with("env")) {
        Some(name) => candidates(name, env).find(|path| path.exists()),
        None => Some(first.to_owned()),
    }
}

/// The `PT_INTERP` of a 64-bit little-endian ELF file.
fn elf_loader(head: &[u8]) -> Option<PathBuf> {
    const HEADER_BYTES: usize = 56;
    let offset = |bytes: &[u8], at: usize| usize::try_from(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?)).ok();
    head.starts_with(b"\x7fELF\x02\x01").then_some(())?;
    let mut headers = head.get(offset(head, 32)?..)?.chunks(HEADER_BYTES).take(usize::from(*head.get(56)?));
    let loader = headers.find(|header| header.starts_with(&3u32.to_le_bytes()))?;
    Some(OsStr::from_bytes(head.get(offset(loader, 8)?..)?.split(|&byte| byte == 0).next()?).into())
}
