#!/usr/bin/env bash
# Installs porta in each way that a user can, and runs each copy from outside the checkout. It needs root and dpkg.
# What `cargo install` builds is left in target/installed/bin. Further arguments go to cargo.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
stage=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"

# A repository of the files as they stand, whatever the depth of this clone.
git init -q "$stage/source"
git ls-files -z | tar -c --null -T - | tar -x -C "$stage/source"
git -C "$stage/source" add -A
git -C "$stage/source" -c user.name=check -c user.email=check@example.test commit -qm copy
# Cargo never finds its own checkout changed, so this build is kept apart, and only the dependencies are reused.
build=$checkout/target/installed/build
cargo clean --quiet --release --workspace --target-dir "$build"
cd "$stage"
cargo install --quiet --locked --force --git "file://$stage/source" --root "$checkout/target/installed" \
    --target-dir "$build" "$@"
mkdir cargo
cp -R "$checkout/target/installed/bin" cargo
"$checkout/scripts/package.sh" cargo/bin packages > /dev/null

mkdir tarball
tar -xf packages/*.tar.gz -C tarball --strip-components 1

mkdir -p deb/var/lib/dpkg deb/etc/apparmor.d/abi
touch deb/etc/apparmor.d/abi/4.0
in_root() { dpkg --root="$stage/deb" --log=/dev/null --force-depends --force-script-chrootless "$@" > /dev/null 2>&1; }
in_root --install packages/*.deb
grep -qF 'profile porta-package /usr/bin/porta{,-exec,-broker}' deb/etc/apparmor.d/porta-package

for prefix in cargo tarball deb/usr; do
    (cd "$checkout" && PORTA_TEST_BIN=$stage/$prefix/bin cargo test --quiet --locked --test blackbox installed::)
done
for prefix in tarball deb/usr; do
    ls "$prefix"/share/{man/man1/porta{,-run,-exec}.1.gz,bash-completion/completions/porta} > /dev/null
done

in_root --remove porta
[[ ! -e deb/etc/apparmor.d/porta-package && ! -e deb/usr/bin/porta ]]
