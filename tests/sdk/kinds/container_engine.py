"""A stand-in for a container engine."""

# As with a real engine, a container is not the client's child, and outlives it.
_ENGINE = r"""#!/bin/bash
cd "$(dirname "$0")"
{ printf '%s\037' "$@"; printf '\036'; } >> calls
case $1 in
create)
  for word; do
    case $word in
      --name=*) name=${word#*=} ;;
      --env-file=*) cp -p "${word#*=}" environment ;;
      missing) echo "no such image" >&2; exit 125 ;;
    esac
  done
  printf %s "${KEY-}" > inherited
  echo "${@: -1}" > "containers/$name" ;;
start)
  case $(< "containers/$3") in
    forever) trap '' TERM; touch running; exec sleep 600 ;;
    fail) exit 3 ;;
  esac
  rm "containers/$3"; echo working; echo finished ;;
ps) ls containers ;;
rm) rm "containers/${@: -1}" ;;
esac
"""


class Engine:
    def __init__(self, folder):
        self.folder = folder
        (folder / "containers").mkdir(parents=True)
        self.program = folder / "docker"
        self.program.write_text(_ENGINE)
        self.program.chmod(0o755)

    def calls(self):
        calls = (self.folder / "calls").read_text().split("\x1e")[:-1]
        return [call.split("\x1f")[:-1] for call in calls]

    def containers(self):
        return [each.name for each in (self.folder / "containers").iterdir()]
