#!/usr/bin/env bash
# Builds the Debian package, for this host's architecture and C library or a later one.
#
#   packaging/debian/build.sh [BINARIES [OUTPUT]]
#
# BINARIES is a folder with dhara and dhara-loadgen [built here, in release mode]. The package goes into
# the folder OUTPUT [target/debian], and its path is printed. It needs dpkg-dev, and not root.
set -euo pipefail
umask 022

here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
root=$here/../..
target=${CARGO_TARGET_DIR:-$root/target}
binaries=${1:-$target/release}
output=${2:-$target/debian}
(($# > 0)) || cargo build --release --locked --manifest-path "$root/Cargo.toml" >&2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/dhara

put() {
    install -D -m 644 "$1" "$tree/$2"
}

install -D --strip -t "$tree/usr/bin" "$binaries/dhara" "$binaries/dhara-loadgen"
put "$here/dhara.toml" etc/dhara/dhara.toml
put "$here/dhara.service" lib/systemd/system/dhara.service
put "$here/../prometheus/alerts.yml" usr/share/dhara/alerts.yml
put "$here/copyright" usr/share/doc/dhara/copyright
put "$root/README.md" usr/share/doc/dhara/README.md
install -D -m 644 -t "$tree/usr/share/doc/dhara/docs" "$root"/docs/*
put <("$tree/usr/bin/dhara" completions bash) usr/share/bash-completion/completions/dhara
put <("$tree/usr/bin/dhara" completions zsh) usr/share/zsh/vendor-completions/_dhara
put <("$tree/usr/bin/dhara" completions fish) usr/share/fish/vendor_completions.d/dhara.fish
install -D -t "$tree/DEBIAN" "$here"/{postinst,prerm,postrm}
echo /etc/dhara/dhara.toml >"$tree/DEBIAN/conffiles"

version=$("$tree/usr/bin/dhara" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$tree"/usr/bin/*)
cat >"$tree/DEBIAN/control" <<END
Package: dhara
Version: $version
Architecture: $architecture
Maintainer: The Dhara project
Installed-Size: $(du -sk "$tree" | cut -f 1)
Depends: ${libraries#shlibs:Depends=}, passwd
Section: net
Priority: optional
Description: Kafka-compatible message broker
 Every acknowledgement is on disk. The package has the broker with its command
 line and console, and a load generator for any Kafka cluster.
END

mkdir -p "$output"
package=$output/dhara_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build "$tree" "$package" >&2
realpath "$package"
