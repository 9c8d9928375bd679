//! `porta check`: what this host can enforce.

use clap::ArgMatches;
use porta_plan::System;
use serde_json::json;

use crate::{Outcome, output};

struct Primitive {
    name: &'static str,
    covers: &'static str,
    otherwise: &'static str,
    /// The error says why it is missing.
    found: Result<(), String>,
}

pub fn check(matches: &ArgMatches) -> Outcome {
    let (platform, primitives) = probe();
    let missing = primitives.iter().filter(|primitive| primitive.found.is_err()).count();
    if matches.get_flag("json") {
        let primitives = primitives.iter().map(|Primitive { name, covers, otherwise, found }| {
            json!({ "name": name, "covers": covers, "present": found.is_ok(), "otherwise": otherwise })
        });
        let primitives: Vec<_> = primitives.collect();
        let report = json!({ "platform": std::env::consts::OS, "all_enforced": missing == 0, "missing": missing, "primitives": primitives });
        return output::print_json(serde_json::to_string_pretty(&report));
    }
    let lines = primitives.iter().map(|Primitive { name, covers, otherwise, found }| match found {
        Ok(()) => format!("  present  {name}: {covers}\n"),
        Err(why) => format!("  MISSING  {name}: {covers}\n           {why}\n           Without it: {otherwise}\n"),
    });
    output::print(&format!("{platform}\n{}", lines.collect::<String>()))
}

#[cfg(target_os = "macos")]
fn probe() -> (String, Vec<Primitive>) {
    use porta_exec::macos::probe;

    let primitives = vec![
        Primitive {
            name: "Seatbelt",
            covers: "files, the network, other processes and the system's services",
            otherwise: "nothing runs",
            found: probe::seatbelt(),
        },
        Primitive {
            name: "the system's log",
            covers: "--why and porta learn",
            otherwise: "they list only what the proxy refused",
            found: probe::system_log(),
        },
    ];
    (System::Macos.name().into(), primitives)
}

#[cfg(target_os = "linux")]
fn probe() -> (String, Vec<Primitive>) {
    use porta_exec::linux::probe;

    let abi = probe::landlock_abi();
    let since = |first: u8, linux: &str| match abi {
        Ok(abi) if abi >= first => Ok(()),
        _ => Err(format!("it needs Landlock ABI {first} (Linux {linux})")),
    };
    let primitive = |name, covers, otherwise, found| Primitive { name, covers, otherwise, found };
    let primitives = vec![
        primitive("Landlock", "reads and writes", "nothing runs", abi.clone().map(drop)),
        primitive("seccomp", "system calls and socket families", "nothing runs", probe::seccomp()),
        primitive(
            "user, PID, mount and network namespaces",
            "protected names, closed paths, other processes, loopback under --no-net",
            "the broker stands in, more slowly; --private-tmp and --max-procs are refused",
            probe::namespaces().map_err(|why| format!("{why}. {}", probe::namespace_remedy())),
        ),
        primitive(
            "the broker",
            "--protect-mode broker, --why, port rules, and hosts without namespaces",
            "those are refused unless they accept the gaps",
            probe::broker(),
        ),
        primitive(
            "Landlock port rules",
            "--allow-net and --allow-bind",
            "the broker alone enforces them",
            since(4, "6.7"),
        ),
        primitive(
            "Landlock scopes",
            "signals to the host, and its abstract sockets",
            "abstract sockets are closed only by --no-net or the broker",
            since(6, "6.12"),
        ),
        primitive(
            "Landlock socket rules",
            "the host's Unix sockets, whenever they are bound",
            "those bound at launch are covered; the rest need the broker",
            since(9, "7.1"),
        ),
        primitive(
            "Landlock UDP rules",
            "DNS over UDP under --allow-net",
            "names resolve over TCP only",
            since(10, "7.2"),
        ),
        primitive(
            "cgroup v2 memory controller",
            "--max-memory-mb",
            "that flag is refused",
            probe::has_memory_cgroup()
                .then_some(())
                .ok_or("it needs a delegated cgroup or a systemd user manager".into()),
        ),
    ];
    let target = System::HOST.map_or("an unsupported architecture", System::name);
    (format!("{target}, Landlock ABI {}", abi.unwrap_or(0)), primitives)
}
