#!/bin/sh
# A crate in a sparse registry, and a project whose build script and test use it.

cd "$ROOT/outside" || exit
mkdir -p greeting-1.0.0/src registry/gr/ee registry/crates/greeting/1.0.0
printf '[package]\nname = "greeting"\nversion = "1.0.0"\nedition = "2021"\n' > greeting-1.0.0/Cargo.toml
echo 'pub const TEXT: &str = "hello";' > greeting-1.0.0/src/lib.rs
tar czf registry/crates/greeting/1.0.0/download greeting-1.0.0
sum=$(sha256sum < registry/crates/greeting/1.0.0/download | cut -d' ' -f1)
printf '{"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}\n' "$sum" > registry/gr/ee/greeting
printf '{"dl": "%s/crates"}\n' "$REGISTRY" > registry/config.json

cd "$ROOT/project" || exit
mkdir .cargo src
printf '[registries.local]\nindex = "sparse+%s/"\ncredential-provider = "cargo:token"\n' "$REGISTRY" > .cargo/config.toml
cat > Cargo.toml <<'END'
[package]
name = "demo"
version = "0.1.0"
edition = "2021"

[dependencies]
greeting = { version = "1", registry = "local" }
END
echo 'fn main() { println!("cargo::rustc-env=NAME=world") }' > build.rs
cat > src/lib.rs <<'END'
pub fn greet() -> String {
    format!("{} {}", greeting::TEXT, env!("NAME"))
}

#[test]
fn greets() {
    assert_eq!(greet(), "hello world");
}
END
