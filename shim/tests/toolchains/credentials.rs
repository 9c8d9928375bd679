//! A registry's token as a placeholder, in the place where each tool keeps one.

use super::node::NPM;
use super::python::{PIP, UV, has_venv};
use super::rust::CARGO;
use super::{Lab, Ran, Toolchain};
use crate::support::host::has_program;

const TOKEN: &str = "real-0123456789";
/// `user:` and the token.
const BASIC: &str = "Basic dXNlcjpyZWFsLTAxMjM0NTY3ODk=";

/// `login` is the header that the registry must get.
fn only_the_registry_sees_the_token(toolchain: &Toolchain, variable: &str, setup: &str, build: &str, login: &str) {
    let lab = Lab::new();
    let mut registry = lab.publish(toolchain, "https");
    lab.sh(setup).ok();
    let flags = format!(
        "--preset {} --credential {variable}=registry.test --proxy-ca ca.pem \
            --proxy-resolve registry.test=127.0.0.1:443",
        toolchain.preset
    );
    let ran = Ran::of(lab.sandboxed(&flags, &format!("env; {build}")).env(variable, TOKEN));
    assert!(ran.ok().stdout.contains(toolchain.passed), "{ran:#?}");
    assert_eq!(registry.ask(""), format!(r#"["{login}"]"#));
    assert!(ran.stdout.contains(&format!("{variable}=porta-cred-")), "{ran:#?}");
    assert!(!ran.stdout.contains(TOKEN) && !ran.stderr.contains(TOKEN), "{ran:#?}");
    lab.sh(&format!("grep -r {TOKEN} . ~/.local/share/porta")).exits(1);
}

#[test]
fn npm_logs_in_with_a_token_that_it_never_sees() {
    need!(has_program("npm"), "npm");
    in_own_network!();
    // A `cafile`, as companies set, takes the place of all that Node trusts.
    let setup = "printf '%s\n' '//registry.test/:_authToken=${NPM_TOKEN}' cafile=ca.pem fetch-retries=0 >> .npmrc";
    only_the_registry_sees_the_token(&NPM, "NPM_TOKEN", setup, NPM.build, &format!("Bearer {TOKEN}"));
}

#[test]
fn cargo_logs_in_with_a_token_that_it_never_sees() {
    need!(has_program("rustup"), "rustup");
    in_own_network!();
    let setup = r#"sed -i 's/}/, "auth-required": true}/' ../outside/registry/config.json"#;
    only_the_registry_sees_the_token(&CARGO, "CARGO_REGISTRIES_LOCAL_TOKEN", setup, CARGO.build, TOKEN);
}

#[test]
fn pip_logs_in_with_a_token_that_it_never_sees() {
    need!(has_venv(), "python3-venv");
    in_own_network!();
    let setup = "printf '%s\n' '--index-url https://user:${PIP_TOKEN}@registry.test' greeting > requirements.txt";
    only_the_registry_sees_the_token(&PIP, "PIP_TOKEN", setup, PIP.build, BASIC);
}

#[test]
fn uv_logs_in_with_a_token_that_it_never_sees() {
    need!(has_program("uv"), "uv");
    in_own_network!();
    let setup = r#"echo 'name = "local"' >> pyproject.toml"#;
    let build = format!("UV_INDEX_LOCAL_USERNAME=user {}", UV.build);
    only_the_registry_sees_the_token(&UV, "UV_INDEX_LOCAL_PASSWORD", setup, &build, BASIC);
}
