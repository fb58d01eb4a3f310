#!/bin/sh
# Drains the hosts that `fabrun accept` has called bad. It resumes none, and keeps any reason that is not fabrun's.
# `scontrol update NodeName=NAME State=RESUME` undoes it.
set -u
bad=0 hosts=0 most=0 limit=0%
status=0

# When many hosts fail at once, the check is more likely at fault than they are.
if [ "$bad" -gt "$most" ] && [ "${1-}" != --force ]; then
  echo "refusing to drain $bad of $hosts hosts, which is over $limit; pass --force to do it" >&2
  exit 1
fi

# shellcheck disable=SC2317 # There may be no bad host.
drain() {
  earlier=$(sinfo --noheader --all --Node --nodes="$1" --format=%E | head -n 1)
  case $earlier in
    '')
      printf '%s: Slurm does not know it\n' "$1" >&2
      status=1
      ;;
    none | fabrun:*)
      scontrol update NodeName="$1" State=DRAIN Reason="fabrun: $2" && printf '%s: drained\n' "$1" || status=1
      ;;
    *) printf '%s: left alone, since it has another reason: %s\n' "$1" "$earlier" ;;
  esac
}

# The hosts
exit "$status"
