#!/usr/bin/env bash
# Packs built binaries as a tarball and, where there is dpkg, a .deb: scripts/package.sh BINARY_DIR OUTPUT_DIR
set -euo pipefail
umask 022
binaries=$(cd "${1:?the directory that holds porta}" && pwd)
output=$(mkdir -p "${2:?the directory for the packages}" && cd "$2" && pwd)
cd "$(dirname "$0")/.."
porta=$binaries/porta
version=$("$porta" --version | cut -d' ' -f2)
name=porta-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

prefix=$stage/$name
mkdir -p "$prefix"/{bin,share/{doc/porta,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}}
install -m 755 "$binaries"/porta{,-exec,-broker,-proxy,-wasm} "$prefix/bin"
cp -R README.md CHANGELOG.md LICENSE docs "$prefix/share/doc/porta"
"$porta" manual "$prefix/share/man/man1"
gzip -9n "$prefix"/share/man/man1/*
"$porta" completions bash > "$prefix/share/bash-completion/completions/porta"
"$porta" completions zsh > "$prefix/share/zsh/vendor-completions/_porta"
"$porta" completions fish > "$prefix/share/fish/vendor_completions.d/porta.fish"
# Unpacked by root, the files must be root's.
tar -czf "$output/$name.tar.gz" --owner=0 --group=0 --numeric-owner -C "$stage" "$name"
echo "$output/$name.tar.gz"

command -v dpkg-deb > /dev/null || exit 0
root=$stage/deb
mkdir -p "$root/DEBIAN" "$prefix/share/porta"
cp LICENSE "$prefix/share/doc/porta/copyright"
# The profile of `porta setup`, for the package's own path.
"$porta" setup --dry-run | sed -n '/^abi /,/^}/{s|porta /usr/local/bin/|porta-package /usr/bin/|;p;}' > "$prefix/share/porta/apparmor"
grep -q userns "$prefix/share/porta/apparmor"
mv "$prefix" "$root/usr"
install -m 755 scripts/debian/{postinst,postrm} "$root/DEBIAN"
glibc=$(grep -aoh 'GLIBC_2\.[0-9]*' "$root"/usr/bin/porta-{proxy,wasm} | sort -V | tail -n 1)
architecture=$(dpkg --print-architecture)
cat > "$root/DEBIAN/control" << END
Package: porta
Version: $version
Architecture: $architecture
Maintainer: The porta project
Section: admin
Priority: optional
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: libc6 (>= ${glibc#GLIBC_}), libgcc-s1
Description: sandbox for AI coding agents and untrusted commands
END
dpkg-deb --root-owner-group --build "$root" "$output/porta_${version}_$architecture.deb" > /dev/null
echo "$output/porta_${version}_$architecture.deb"
