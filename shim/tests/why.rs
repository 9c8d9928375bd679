//! `--why` and `porta learn`.

use crate::support::World;

/// Each refusal as "access target -> flag value", with the world's own directory left out.
fn denials(world: &World, flags: &str, script: &str) -> Vec<String> {
    world.run(&format!("--why --report ../report {flags}"), script);
    let report = world.json("../report");
    let denials = report["denials"].as_array().unwrap();
    assert_eq!(report["denied"], !denials.is_empty());
    let text = |value: &serde_json::Value| value.as_str().unwrap_or("").replace(world.root.to_str().unwrap(), "");
    let line = |denial: &serde_json::Value| {
        let remedy = [&denial["remedy"]["flag"], &denial["remedy"]["value"]].map(text).join(" ");
        format!("{} {} -> {remedy}", text(&denial["access"]), text(&denial["target"])).trim_end().to_owned()
    };
    denials.iter().map(line).collect()
}

#[test]
fn each_refused_file_is_listed_once_with_the_smallest_flag() {
    let world = World::new().with("touch .envrc ../outside/old; mkdir ~/.ssh; touch ~/.ssh/id ~/.netrc");
    let script = "for i in 1 2; do echo > ../outside/new; done; echo > ../outside/old; echo > .envrc; cat ~/.ssh/id ~/.netrc; echo > ~/x";
    let expected = [
        "read /home/.netrc ->",
        "read /home/.ssh/id ->",
        "write /home/x ->",
        "write /outside/new -> mount /outside",
        "write /outside/old -> mount /outside/old",
        "write /project/.envrc -> unprotect .envrc",
    ];
    assert_eq!(denials(&world, "-v .", script), expected);
    assert!(
        denials(&world, "-v . --read-policy strict", "cat ../outside/old")
            .contains(&"read /outside/old -> allow-read /outside/old".into())
    );
    world.run("--why", "echo > ../outside/new").denied().says("outside every writable mount; allow it with -v");
}

#[test]
fn failures_that_the_sandbox_did_not_cause_are_left_out() {
    let world = World::new().with("mkdir ../outside/there; touch ../outside/locked; chmod 444 ../outside/locked");
    let script = "cat absent; echo > /etc/passwd; touch /usr/x ../outside/no/x; echo > ../outside/locked; mkdir -p ../outside/there
        rm -f ../outside/absent; echo > /dev/null; echo > /dev/stdout; touch made";
    assert_eq!(denials(&world, "-v .", script), [""; 0]);
    world.run("--why", "false").says("refused nothing");
}

#[test]
fn refused_sockets_and_connections_are_listed() {
    in_own_network!();
    let world = World::new();
    let socket = world.root.join("outside/s");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    std::fs::set_permissions(&socket, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let python = |code: &str| format!("python3 -c 'from socket import *; {code}'");
    for (flags, script, expected) in [
        ("", python("socket(AF_UNIX).connect(\"../outside/s\")"), "connect /outside/s -> allow-unix /outside/s"),
        (
            "--allow-net '*:443'",
            python("socket().connect((\"127.0.0.1\", 81))"),
            "connect 127.0.0.1:81 -> allow-net *:81",
        ),
        ("--allow-net '*:443'", python("socket().bind((\"\", 8080))"), "bind 8080 -> allow-bind 8080"),
        ("--no-net", python("socket().connect((\"192.0.2.1\", 81))"), "connect 192.0.2.1:81 ->"),
        ("--proxy-allow a.test", "curl -s https://b.test".into(), "connect b.test:443 -> proxy-allow b.test"),
    ] {
        assert_eq!(denials(&world, flags, &script), [expected]);
    }
}

#[test]
fn learn_prints_lines_that_get_the_command_further_and_writes_them_only_when_asked() {
    let policy = "# Mine.\n[runtime]\ncommand = \"./job\" # Kept.\n";
    let world = World::new().with(&format!(
        "mkdir ~/cache ~/.ssh; touch ~/.ssh/id .envrc; printf '{policy}' > porta.toml
         echo 'cat ~/.ssh/id; echo > .envrc; touch made ~/cache/x' > job; chmod +x job"
    ));
    let learnt = world.sh("porta learn $MODE");
    assert!(learnt.exits(1).stdout.ends_with("[sandbox]\nmounts = [\".\", \"~/cache\"]\n"), "{learnt:#?}");
    assert_eq!(world.read("porta.toml"), policy);
    world.sh("porta learn $MODE --write").exits(1);
    assert!(world.read("porta.toml").starts_with(policy));
    world.sh("porta trust > /dev/null; porta up $MODE").ok().says(".ssh/id: Permission denied");
    world.sh("porta learn $MODE -- true").ok().says("nothing to add");
}
