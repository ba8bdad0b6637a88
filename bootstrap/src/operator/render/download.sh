#!/bin/sh
# Fetches nodeseed, unless it is here already.
set -eu
url='' sha256='' program=''

is_right() { [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$sha256  -" ]; }

[ -x "$program" ] && exit
if command -v curl >/dev/null; then
  curl --fail --silent --show-error --location --globoff --speed-time 30 --output "$program.new" "$url"
else
  wget -q -T 30 -O "$program.new" "$url"
fi
is_right "$program.new" || { echo "the download of nodeseed does not have the checksum $sha256" >&2; exit 1; }
chmod 755 "$program.new"
sync "$program.new"
mv "$program.new" "$program"
ln -s "$program" /usr/local/bin/nodeseed || true
