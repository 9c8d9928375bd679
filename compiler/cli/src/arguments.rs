//! The command line. The policy flags come from the compiler's table of keys.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use porta_policy::source::{KEYS, Key, Shape};

/// Each is shown in its command's help, and those that are marked in `porta --help` too.
const EXAMPLES: &[(&str, bool)] = &[
    ("porta init && porta up", true),
    ("porta init agent -- ./agent", false),
    ("porta run -v . --no-net -- make test", true),
    ("porta run -v . --preset untrusted --publish 3000 -- make serve", false),
    ("porta up --why", false),
    ("porta compile -v . -o plan.bin && porta-exec plan.bin -- make", true),
    ("porta compile --lock", false),
    ("porta show plan.bin", false),
    ("porta diff main:porta.toml porta.toml", false),
    ("porta serve tool.wasm", false),
    ("porta inspect tool.wasm", false),
    ("porta validate tool.wasm --capability fs", false),
    ("porta build tool.wasm", false),
    ("porta trust --revoke", false),
    ("porta schema > porta.schema.json", false),
    ("porta explain --preset agent", false),
    ("porta can read ~/.ssh/id_ed25519", true),
    ("porta learn -- make", false),
    ("porta setup --dry-run", false),
    ("porta check --json", false),
    ("porta presets agent", false),
    ("porta completions bash > porta.bash", false),
    ("porta manual man1", false),
];

/// This is on the way to every launch, so only the flags that may have been typed are defined at first. Help and
/// suggestions need them all.
pub fn parse() -> Result<ArgMatches, clap::Error> {
    porta::<false>().try_get_matches().or_else(|error| match error.kind() {
        ErrorKind::DisplayVersion => Err(error),
        _ => whole().try_get_matches(),
    })
}

pub fn whole() -> Command {
    let examples = |is_wanted: &dyn Fn(&(&str, bool)) -> bool| {
        let lines = EXAMPLES.iter().filter(|example| is_wanted(example));
        lines.fold("Examples:".to_owned(), |text, (line, _)| format!("{text}\n  {line}"))
    };
    porta::<true>().after_help(examples(&|&(_, is_marked)| is_marked)).mut_subcommands(|command| {
        let help = examples(&|(line, _)| line.split(' ').nth(1) == Some(command.get_name()));
        command.after_help(help)
    })
}

/// Each subcommand's arguments are built only when it is used.
fn porta<const EVERY_FLAG: bool>() -> Command {
    let command = |name, about, define| Command::new(name).about(about).defer(define);
    Command::new("porta")
        .about("A sandbox for AI coding agents and untrusted commands")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            command("run", "Run a command under the policy that the flags give", |run| {
                let usage =
                    "porta run [FLAGS] -- COMMAND [ARGUMENT]...\n       porta run COMMAND [FLAGS] [-- ARGUMENT...]";
                with_policy::<EVERY_FLAG>(run.override_usage(usage).args([words("COMMAND"), rest(), report()]), false)
            }),
            command("up", "Run the command of ./porta.toml under its policy", |up| {
                with_policy::<EVERY_FLAG>(up.args([words("WORD").hide(true), rest(), report(), trust()]), false)
            }),
            command("compile", "Print the plan, or write it for porta-exec", |compile| {
                let output = path("output", "PLAN").short('o').long("output").help("Write the binary plan");
                let file = path("file", "FILE")
                    .help("The policy file, or a WASM module [default: ./porta.toml, if there is one]");
                let lock = switch("lock", "Write porta.plan, the text to commit")
                    .conflicts_with_all(["output", "format", "check"]);
                let check = switch("check", "Exit 1, with a diff, if porta.plan is stale")
                    .conflicts_with_all(["output", "format"]);
                let within = path("within", "FILE").long("within").help("Refuse whatever goes beyond this policy");
                with_policy::<EVERY_FLAG>(compile.args([file, output, format(), lock, check, within, trust()]), true)
            }),
            command("show", "Print a binary plan", |show| show.args([path("plan", "PLAN").required(true), format()])),
            command("diff", "Say what the command gains and loses; exit 1 if it gains anything", |diff| {
                let side = |id, name| {
                    path(id, name).required(true).help("A porta.toml, a binary plan, a porta.plan, or REV:PATH in git")
                };
                let format = Arg::new("format").long("format").value_parser(["text", "json", "markdown"]);
                diff.args([side("old", "OLD"), side("new", "NEW"), format])
            }),
            command("serve", "Offer a module's tools, and the built-in ones, to an MCP client on stdio", |serve| {
                with_policy::<EVERY_FLAG>(serve.args([words("MODULE.wasm|FILE.toml"), rest(), trust()]), false)
            }),
            command("inspect", "List a module's imports and exports", |inspect| inspect.arg(module())),
            command(
                "validate",
                "Check a module's imports against its capabilities; exit 1 if any is refused",
                |validate| with_policy::<EVERY_FLAG>(validate.arg(module()), false),
            ),
            command("build", "Write a manifest with the capabilities that a module needs", |build| build.arg(module())),
            command("trust", "Approve what a porta.toml asks for beyond its own directory", |trust| {
                trust.args([
                    path("file", "FILE").help("[default: ./porta.toml]"),
                    switch("revoke", "Take the approval back"),
                ])
            }),
            command("schema", "Print a JSON Schema for porta.toml", |schema| schema),
            command("explain", "Print the resolved policy, with where each rule came from", |explain| {
                let words =
                    words("COMMAND|FILE.toml").help("A command, to explain it as `run`; otherwise as `compile`");
                with_policy::<EVERY_FLAG>(explain.args([words, rest(), json()]), true)
            }),
            command("can", "Say whether the command may do something, and which rule decides", |can| {
                let action = Arg::new("action").required(true).value_parser(["read", "write", "connect", "bind"]);
                let target = path("subject", "TARGET").required(true).help("A path; HOST:PORT or a socket; a port");
                with_policy::<EVERY_FLAG>(can.args([action, target]), true)
            }),
            command("learn", "Run a command confined, and print the lines of porta.toml that it lacks", |learn| {
                with_policy::<EVERY_FLAG>(
                    learn.args([words("COMMAND"), rest(), trust(), switch("write", "Add them to porta.toml")]),
                    false,
                )
            }),
            command("setup", "Let porta make namespaces where AppArmor restricts them, as on Ubuntu", |setup| {
                setup.args([
                    switch("dry-run", "Only say what would be done"),
                    switch("undo", "Remove the copy and the profile"),
                ])
            }),
            command("completions", "Print a script that completes porta's commands in a shell", |completions| {
                completions.arg(Arg::new("shell").required(true).value_parser(value_parser!(clap_complete::Shell)))
            }),
            command("manual", "Write the man pages into a directory", |manual| {
                manual.arg(path("directory", "DIR").required(true))
            }),
            command("check", "Say what this host can enforce", |check| check.arg(json())),
            command("init", "Write a porta.toml for this project, and for these presets", |init| {
                let usage = "porta init [PRESET]... [-- COMMAND [ARGUMENT]...]\n       \
                    porta init native|wasm COMMAND [-- ARGUMENT...]";
                init.override_usage(usage).args([words("PRESET").help("From `porta presets`"), rest()])
            }),
            command("presets", "List the built-in presets, or print one", |presets| {
                presets.arg(Arg::new("name").value_name("NAME"))
            }),
        ])
}

fn with_policy<const EVERY_FLAG: bool>(command: Command, for_any_target: bool) -> Command {
    let words: Vec<_> = std::env::args_os().take_while(|word| word != "--").collect();
    let is_typed = |key: &Key| words.iter().any(|word| may_spell(word.as_encoded_bytes(), key));
    let keys = KEYS.iter().filter(|key| for_any_target || key.flag != Some("target"));
    let flags = keys.filter(|key| EVERY_FLAG || is_typed(key)).filter_map(policy_flag);
    let allow_root = Arg::new("allow-root").long("allow-root").action(ArgAction::SetTrue).hide(true);
    command.next_help_heading("Policy").args(flags).arg(allow_root)
}

fn may_spell(word: &[u8], key: &Key) -> bool {
    match word {
        [b'-', b'-', long @ ..] => key.flag.is_some_and(|flag| long.starts_with(flag.as_bytes())),
        [b'-', shorts @ ..] => shorts.iter().any(|&short| key.short == Some(short.into())),
        _ => false,
    }
}

fn policy_flag(key: &Key) -> Option<Arg> {
    let flag = Arg::new(key.flag?).long(key.flag?).short(key.short).help(key.help);
    Some(match key.shape {
        Shape::Switch => flag.num_args(0).default_missing_value("").action(ArgAction::Append),
        Shape::One => flag.value_name(key.value_name).allow_negative_numbers(true),
        Shape::Many | Shape::Commas | Shape::Table | Shape::Credentials => {
            flag.value_name(key.value_name).action(ArgAction::Append)
        }
    })
}

fn path(id: &'static str, name: &'static str) -> Arg {
    Arg::new(id).value_name(name).value_parser(value_parser!(PathBuf))
}

fn words(name: &'static str) -> Arg {
    Arg::new("words").value_name(name).action(ArgAction::Append).value_parser(value_parser!(OsString))
}

fn rest() -> Arg {
    let rest = Arg::new("rest").value_name("ARGUMENT").last(true).action(ArgAction::Append);
    rest.value_parser(value_parser!(OsString)).help("Passed to the command untouched")
}

fn module() -> Arg {
    path("module", "MODULE.wasm").required(true)
}

fn report() -> Arg {
    path("report", "FILE").long("report").help("Write how the run ended, as JSON")
}

fn format() -> Arg {
    Arg::new("format")
        .long("format")
        .value_parser(["text", "json", "sbpl"])
        .help("How to print the plan; sbpl is for macos [default: text]")
}

fn json() -> Arg {
    switch("json", "Print JSON")
}

fn trust() -> Arg {
    switch("trust", "Obey the file this once, even if it reaches beyond its directory")
}

fn switch(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).action(ArgAction::SetTrue).help(help)
}
