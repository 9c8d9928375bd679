//! What people write: flags, porta.toml, presets and env files; and git's config and index.
#![no_main]

#[allow(dead_code, reason = "the rest reads files")]
#[path = "../../../shim/layout/src/git/config.rs"]
mod config;
#[allow(dead_code, reason = "the rest reads files")]
#[path = "../../../shim/layout/src/git/index.rs"]
mod index;

use std::os::unix::ffi::OsStrExt;

use config::Config;
use porta_fuzz::{corpus, project};
use porta_layout::Resolver;
use porta_plan::{codec, env_file};
use porta_policy::source::KEYS;
use porta_policy::text;
use project::{PART, assert_printable};

/// Given as a secret by flag, beside each input.
const SECRET: &str = "s3cr3t";

libfuzzer_sys::fuzz_target!(init: corpus::begin(first_inputs), |input: &[u8]| match input {
    [0, text @ ..] => str::from_utf8(text).into_iter().for_each(policy),
    [1, text @ ..] => str::from_utf8(text).into_iter().for_each(variables),
    [2, text @ ..] => git_config(text),
    [3, bytes @ ..] => git_index(bytes),
    _ => {}
});

fn first_inputs() -> Vec<Vec<u8>> {
    let flags = KEYS.iter().filter_map(|key| Some(format!("{PART}preset none\n{} {}", key.flag?, key.value_name)));
    let policies = project::examples().into_iter().chain(flags).map(|text| format!("\0{text}").into_bytes());
    let others = [
        b"\x01# note\nexport A=b c # note\nB=\"x\\n\ny\"\r\nC='z'".to_vec(),
        b"\x02[core]\n\thooksPath = \"a b\" ; note\n[remote \"o\"]\nurl=a\\\n b\n".to_vec(),
        [&[3], &*index_of(&[(true, b"a/b".to_vec()), (false, b"c".to_vec())], 20)].concat(),
    ];
    policies.chain(others).collect()
}

fn policy(input: &str) {
    let (file, rest) = input.split_once(PART).unwrap_or((input, ""));
    // A value that the input spells elsewhere is rightly shown.
    let hides = |shown: &str| assert!(!shown.contains(SECRET) || input.contains("3cr"), "{shown}");
    let compiled = match project::compile(&format!("{file}{PART}secret KEY={SECRET}\n{rest}")) {
        Ok(compiled) => compiled,
        Err(problems) => {
            assert!(!problems.is_empty(), "it is refused, and nothing says why");
            let shown = format!("{}{problems}", problems.render(false));
            assert_printable(&shown.replace("\r\n", "\n"));
            return hides(&shown);
        }
    };
    for warning in porta_policy::warnings(&compiled) {
        let shown = warning.render(false);
        assert_printable(&shown.replace("\r\n", "\n"));
        hides(&shown);
    }
    let plan = compiled.plan();
    let encoded = codec::encode(&plan).unwrap();
    assert_eq!(codec::decode(&*encoded).unwrap(), plan);
    hides(&String::from_utf8_lossy(&encoded));

    // Not `text::lowered`, which never frees its lowering.
    let printed = text::plan(&plan);
    assert_printable(&printed);
    let locked = text::parse::side("porta.plan", &printed).unwrap_or_else(|problem| panic!("{problem}\n{printed}"));
    assert_eq!(locked.policy, plan.policy, "the lock would hold another policy");
}

fn variables(text: &str) {
    let variables = match env_file::parse(text) {
        Ok(variables) => variables,
        Err(error) => return assert!((1..=text.lines().count()).contains(&error.line)),
    };
    let mut printed = String::new();
    for (name, value) in &variables {
        assert!(!name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'));
        printed += &format!("{name}=\"{}\"\n", value.replace('\\', "\\\\").replace('"', "\\\""));
    }
    assert_eq!(env_file::parse(&printed).as_ref(), Ok(&variables));
    if !text.contains('\r') {
        assert_eq!(env_file::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), Ok(variables));
    }
}

fn git_config(text: &[u8]) {
    let Config { entries, malformed: false } = Config::parse(text) else { return };
    let quoted = |bytes: &[u8]| {
        let escaped = bytes.iter().flat_map(|&byte| match byte {
            b'\n' => vec![b'\\', b'n'],
            b'"' | b'\\' => vec![b'\\', byte],
            _ => vec![byte],
        });
        [b"\"", &*Vec::from_iter(escaped), b"\""].concat()
    };
    let mut printed = Vec::new();
    for (key, value) in &entries {
        let (section, name) = key.rsplit_once('.').unwrap();
        let (section, subsection) = section.split_once('.').map_or((section, Vec::new()), |(section, subsection)| {
            (section, quoted(&Vec::from_iter(subsection.chars().map(|byte| byte as u8))))
        });
        assert!([section, name].concat().bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
        let value = quoted(value.as_os_str().as_bytes());
        printed
            .extend([b"[", section.as_bytes(), b" ", &subsection, b"]", name.as_bytes(), b"=", &value, b"\n"].concat());
    }
    let again = Config::parse(&printed);
    assert!(!again.malformed && again.entries == entries, "{}", printed.escape_ascii());
}

fn git_index(bytes: &[u8]) {
    for hash_bytes in [20, 32] {
        let read = |bytes: &[u8]| {
            let mut entries = Vec::new();
            index::each_entry(bytes, hash_bytes, |is_link, name| entries.push((is_link, name.to_vec())));
            entries
        };
        let entries = read(bytes);
        assert!(entries.len() * 62 <= bytes.len() && entries.iter().all(|(_, name)| !name.contains(&0)));
        assert_eq!(read(&index_of(&entries, hash_bytes)), entries);
    }
}

/// In version 2 of gitformat-index(5).
fn index_of(entries: &[(bool, Vec<u8>)], hash_bytes: usize) -> Vec<u8> {
    let mut index = [*b"DIRC", 2u32.to_be_bytes(), (entries.len() as u32).to_be_bytes()].concat();
    for (is_link, name) in entries {
        let mode: u32 = if *is_link { 0o160000 } else { 0o100644 };
        let flags = name.len().min(0xfff) as u16;
        let entry = [&[0; 24][..], &mode.to_be_bytes(), &vec![0; 12 + hash_bytes], &flags.to_be_bytes(), name].concat();
        index.extend([&*entry, &[0; 8][entry.len() % 8..]].concat());
    }
    index.extend(vec![0; hash_bytes]);
    index
}
