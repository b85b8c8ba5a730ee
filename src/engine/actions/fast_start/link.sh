# shellcheck shell=sh
# Makes links to the runner's externals, in place of a copy. Whatever goes wrong, it copies them after all.
# $1: image or node. $2: the externals in this image. $3: the folder to fill. $4: each, or whole for one link to them all.
# With node, $5 is this image's name, $6 the time in seconds since 1970 or 0, and $7 the stores that were in use then.
mode=$1 source=$2 target=$3 shape=$4 image=$5 admitted=$6 in_use=$7
mount=/podtailor/externals
umask 022

fill() {
  new=$(mktemp -d "$mount/.new-XXXXXX" 2>/dev/null) || return
  # Only a whole copy that is on disk gets the name. Of two at once, the second is thrown away.
  chmod 755 "$new" && cp -RP "$source" "$new/files" && chmod -R a+rX "$new" && touch "$new/used" &&
    { sync -f "$new" 2>/dev/null || sync; } && mv -T "$new" "$1" 2>/dev/null
  rm -rf "$new"
}

# A runner that is not among those in use has started since, and has touched its store.
remove_unused() {
  for old in "$mount"/* "$mount"/.new-* "$mount"/.old-*; do
    case " $in_use $store " in *" ${old##*/} "*) continue ;; esac
    used=$(stat -c %Y "$old/used" 2>/dev/null || stat -c %Y "$old" 2>/dev/null) || continue
    if [ "$used" -lt $((admitted - 86400)) ] && mv -T "$old" "$mount/.old-$store-$used"; then
      rm -rf "$mount/.old-$store-$used"
    fi
  done
}

find_on_node() {
  listing=$(cd "$source" && find . -type f -exec stat -c '%n %s %Y' {} +) || return
  store=$(printf '%s\n' "$image" "$listing" | LC_ALL=C sort | sha256sum | cut -c 1-32)
  [ ${#store} = 32 ] || return
  touch -c "$mount/$store/used" 2>/dev/null
  [ -d "$mount/$store" ] || fill "$mount/$store"
  files=$mount/$store/files
  [ -d "$files" ] || return
  echo "$store" 2>/dev/null >/dev/termination-log
  [ "$admitted" = 0 ] || remove_unused
  true
}

find_in_image() {
  # Before 2.2, containerd ignores a subPath, and mounts the whole image.
  files=$mount
  [ -d "$mount$source" ] && files=$mount$source
  [ "$(ls "$files")" = "$(ls "$source")" ]
}

link() {
  if [ "$shape" = whole ]; then ln -s "$files" "$target/externals"; else ln -s "$files"/* "$target"; fi
}

if [ "$mode" = node ]; then find_on_node; else find_in_image; fi && link && exit 0
echo "podtailor found no store of the externals, and copies them"
find "$target" -maxdepth 1 -type l -exec rm {} +
if [ "$shape" = whole ]; then cp -RP "$source" "$target/externals"; else cp -RP "$source"/* "$target"; fi
