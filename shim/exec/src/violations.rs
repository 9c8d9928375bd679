//! Seatbelt's violation lines, as denials. Only macOS has them; this is apart so that it is tested on every host.

use std::collections::BTreeSet;
use std::path::Path;

use porta_plan::{Access, Policy, Rules};

use crate::report::Denial;

/// Each once. Every program is refused some services and settings as it starts, and those are left out.
pub fn denials(lines: &[String], policy: &Policy, rules: &Rules) -> BTreeSet<Denial> {
    let denial = |(operation, target): (&str, &str)| {
        let file = |access| {
            Denial::of_file(policy, rules, access, target.as_ref(), rules.decide(access, target.as_ref()).rule)
        };
        let is_path = Path::new(target).is_absolute();
        let port = || target.rsplit_once(':')?.1.parse().ok();
        match operation {
            "file-read-data" | "file-read-metadata" | "process-exec*" if is_path => Some(file(Access::Read)),
            _ if is_path && (operation.starts_with("file-write") || operation == "file-link") => {
                Some(file(Access::Write))
            }
            "network-outbound" if is_path => Some(file(Access::Connect)),
            "network-outbound" => {
                let to = target.strip_prefix("remote:").unwrap_or(target);
                Some(Denial::of_connection(
                    policy,
                    to.into(),
                    port()?,
                    to.starts_with("localhost") || to.starts_with("127."),
                ))
            }
            "network-bind" | "network-inbound" => Some(Denial::of_listener(policy, port()?)),
            _ => None,
        }
    };
    let is_noise = |(_, target): &(&str, &str)| {
        ["/dev/autofs_nowait", "/dev/dtracehelper", "/private/var/run/syslog"].contains(target)
    };
    lines.iter().filter_map(|line| parse(line)).filter(|violation| !is_noise(violation)).filter_map(denial).collect()
}

/// `Sandbox: NAME(PID) deny(1) OPERATION TARGET`. The command chooses its name, and the target may hold anything.
fn parse(line: &str) -> Option<(&str, &str)> {
    let (before, after) = line.split_once(" deny(")?;
    let (count, rest) = after.split_once(") ")?;
    let is_violation = (before.contains("Sandbox: ") || before == "sandbox-exec:") && count.parse::<u32>().is_ok();
    rest.split_once(' ').filter(|_| is_violation)
}

#[cfg(test)]
mod tests {
    use porta_plan::{Effect, Network, Rule};

    use super::*;

    fn explained(network: Network, lines: &[&str]) -> Vec<String> {
        let rules = [(Effect::System, "/"), (Effect::Close, "/Users/u/.ssh"), (Effect::Write, "/Users/u/p")];
        let rules = Rules::new(rules.map(|(effect, path)| Rule { path: path.into(), effect, source: None }).into());
        let lines: Vec<_> = lines.iter().map(|&line| line.into()).collect();
        denials(&lines, &Policy { network, ..Policy::default() }, &rules).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_violation_is_told_once_with_its_rule_and_never_with_a_way_into_a_closed_path() {
        let lines = [
            "Sandbox: cat(7) deny(1) file-read-data /Users/u/.ssh/my key",
            "3 duplicate reports for Sandbox: cat(7) deny(1) file-read-data /Users/u/.ssh/my key",
            "sandbox-exec: deny(1) file-write-create /Users/u/.ssh/new",
            "Sandbox: my tool(8) deny(1) network-outbound remote:*:443",
            "Sandbox: node(9) deny(1) network-bind local:*:3000",
            "Sandbox: docker(10) deny(1) network-outbound /private/var/run/docker.sock",
        ];
        let expected = [
            "bind 3000: no rule opens that port; allow it with --allow-bind 3000",
            "connect *:443: no rule opens that port; allow it with --allow-net '*:443'",
            "connect /private/var/run/docker.sock: the host's sockets are closed; allow it with --allow-unix /private/var/run/docker.sock",
            "read /Users/u/.ssh/my key: /Users/u/.ssh is closed",
            "write /Users/u/.ssh/new: /Users/u/.ssh is closed",
        ];
        assert_eq!(explained(Network::Ports { connect: [].into(), bind: [].into() }, &lines), expected);
    }

    #[test]
    fn a_failed_launch_and_a_programs_own_errors_are_no_denials() {
        let lines = [
            "sandbox-exec: execvp() of '/absent' failed: No such file or directory",
            "/bin/sh: /Users/u/.ssh/key: Operation not permitted",
            "bwrap: deny(1) file-read-data /Users/u/.ssh/key",
            "Sandbox: sh(7) deny(1) mach-lookup com.apple.diagnosticd",
            "Sandbox: sh(7) deny(1) file-read-data /dev/dtracehelper",
        ];
        assert_eq!(explained(Network::Open, &lines), [""; 0]);
        assert_eq!(explained(Network::Open, &["Sandbox: sh(7) deny(1) file-read-data /Users/u/.ssh/key"]).len(), 1);
    }
}
