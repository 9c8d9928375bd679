use serde_json::{Value, json};

use crate::support::{HOST, World};

fn json_of(world: &World, command: &str) -> Value {
    serde_json::from_str(&world.sh(command).stdout).unwrap()
}

#[test]
fn can_names_the_deciding_rule_and_its_line() {
    let world = World::new().with("git init -q; printf '[sandbox]\\n\\ndeny-read = [\"secret\"]' > porta.toml");
    let answer = |question, code| world.sh(&format!("porta can {question}")).exits(code).stdout.clone();
    assert!(answer("read secret/x", 1).contains("close $PROJECT/secret  (porta.toml:3)"));
    assert!(answer("read secret/x --allow-read secret", 0).contains("(--allow-read secret)"));
    assert!(answer("write .git/hooks/x", 1).contains("(preset default:"));
    assert!(answer("write .envrc", 1).contains("(preset default:"));
    assert!(answer("write src/x", 0).contains("write $PROJECT"));
    assert!(answer("write ../outside/x", 1).contains("outside every writable mount"));
}

#[test]
fn can_answers_for_ports() {
    let world = World::new();
    let ports = "--landlock-abi 4 --allow-net '*:443' --allow-bind 8080";
    for (question, flags, code) in [
        ("connect example.test:443", ports, 0),
        ("connect example.test:80", ports, 1),
        ("bind 8080", ports, 0),
        ("bind 443", ports, 1),
        ("connect example.test:80", "", 0),
        ("connect example.test:80", "--no-net", 1),
        ("bind http", "", 125),
    ] {
        world.sh(&format!("porta can {question} {flags}")).exits(code);
    }
}

#[test]
fn explain_gives_origins_and_json() {
    let world = World::new();
    let text = world.sh("porta explain -v . --timeout 5").ok().stdout.clone();
    assert!(
        text.lines().any(|line| line.starts_with("close $HOME/.ssh ") && line.contains("preset default:")),
        "{text}"
    );
    assert!(text.lines().any(|line| line.starts_with("limit timeout 5 ") && line.ends_with("--timeout 5")), "{text}");
    let explained = json_of(&world, "porta explain make --json -v ../outside --no-net --max-cpu 3 -- all");
    assert_eq!((&explained["command"], &explained["args"]), (&json!("make"), &json!(["all"])));
    assert_eq!(explained["working_dir"], json!(world.root.join("outside")));
    assert_eq!((&explained["network"]["mode"], &explained["limits"]["cpu_seconds"]), (&json!("none"), &json!(3)));
    assert!(json_of(&world, "porta explain --json --timeout x")["refused"].as_str().unwrap().contains("seconds"));
}

#[test]
fn check_says_whether_namespaces_work() {
    let checked = json_of(&World::new(), "porta check --json");
    let primitives = checked["primitives"].as_array().unwrap();
    let namespaces = primitives
        .iter()
        .find(|primitive| primitive["name"].as_str().unwrap().contains("PID, mount and network namespace"));
    assert_eq!(namespaces.unwrap()["present"], HOST.namespaces);
    assert_eq!(checked["missing"], primitives.iter().filter(|primitive| primitive["present"] == false).count());
}
