# Makes binaries independent of the build environment. A script that packs an
# archive sources this from the root of the checkout, fills $root, and then
# calls `bundle` and `pack`.
#
# Usage: source tools/package/bundle.sh FOLDER_NAME

prefix=$(tools/environment)
PATH=$prefix/bin:$prefix/x86_64-conda-linux-gnu/bin:$PATH
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
root=$staging/$1
mkdir -p "$root"/{bin,lib}

# Copies into lib/ all that the files of bin/ and lib/ load from the environment,
# and into share/licenses/ the licences. CUDA's libraries are opened at run time,
# so they are not among these.
#
# Usage: bundle [FURTHER_LIBRARY...]
bundle() {
  local own=("$root"/{bin,lib}/*) libraries
  [[ -e ${own[-1]} ]] || unset 'own[-1]'
  mapfile -t libraries < <(
    { ldd "${own[@]}" | sed -n "s|.* => \($prefix/.*\) (0x.*|\1|p" &&
      for extra; do echo "$extra"; done; } |
      xargs -d '\n' realpath --no-symlinks | sort -u
  )
  install -t "$root/lib" "${libraries[@]}"
  python tools/package/licenses.py "$prefix" "$root/share/licenses" "${libraries[@]}"

  strip --strip-unneeded "${own[@]}" "$root"/lib/lib{stdc++,gcc_s}.*
  # An RPATH, unlike a RUNPATH, comes before the machine's LD_LIBRARY_PATH.
  patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "${own[@]}"
  if ldd "${own[@]}" | grep -F -e "$prefix" -e 'not found'; then
    echo "The archive would not hold the libraries above." >&2
    exit 1
  fi
}

# Usage: pack ARCHIVE
pack() {
  tar -czf "$staging/archive" --owner=0 --group=0 -C "$staging" "${root##*/}"
  mv "$staging/archive" "$1"
  echo "$1: $(($(stat -c %s "$1") >> 20)) MiB"
}
