"""A home with merged work, and ways to tamper with its evidence pack.

`python -m tests.audit.packs` writes the frozen pack of the current format. Never run it for a released format.
"""

import json
import sys
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec

from mandated.audit.evidence.manifest import FORMAT, Manifest
from mandated.audit.verify.signatures import sign
from mandated.home.folder import Home
from mandated.home.signing import signing_key
from tests.support.home import INBOX, POLICY, Mandated, message

FROZEN = Path(__file__).parent.parent / "histories"
SINCE = "2020-02"
HOSTILE = '=1+1</blockquote><script>alert(1)</script><img src="x">\u202e\n登录'
HEAD, OLD_HEAD = "c3" * 20, "a1" * 20
_AGENT = """
read -r turn
echo "Reading the code" >&2
echo "$turn" | grep -o 'use the password [^"]*' >&2
echo '{"tool": "report", "status": "ready", "summary": "Done, with a test.", "pull_request": {"title": "A fix"}}'
"""
EXECUTOR = f'[executor]\nkind = "command"\nsandbox = "none"\ncommand = {json.dumps(["sh", "-c", _AGENT])}\n'


def merged(number, **more):
    return {"id": f"merge-{number}", "thread": f"T-{number}/pr", "closed": "merged", "merged_by": "dana"} | more


def home_with_merges(folder, config=""):
    """T-1 was merged before `SINCE`, T-2 to T-4 after it, and T-5 not at all. The request of T-4 is redacted."""
    home = Mandated(folder, config + INBOX + EXECUTOR)
    home.run(
        message(1, 1, "alice", "@agent shorten last year's banner"),
        message(2, 2, "alice", "@agent add a timeout to the login call"),
        message(3, 3, "carol", f"@agent {HOSTILE}"),
        message(4, 4, "carol", "@agent use the password hunter2-hunter2"),
        message(5, 5, "alice", "@agent draft the unannounced feature"),
        message(6, 6, "erik", "Lunch is at the harbour"),
    )
    home.run(message(7, 2, "alice", "Make that thirty seconds"))
    home.run(
        merged(1, at="2020-01-15T09:00:00Z"),
        merged(2, head=HEAD, merge_commit="e5" * 20, reviews=[{"by": "carol", "commit": HEAD}]),
        merged(
            3, head=HEAD, merged_by=HOSTILE, url="javascript:alert(1)", reviews=[{"by": "alice", "commit": OLD_HEAD}]
        ),
        merged(4),
    )
    home("redact", "inbox:4", "--yes")
    home.configure(config + INBOX + EXECUTOR + "[budgets]\nturns_per_ticket = 7\n")
    home.apply(POLICY.replace("carol", "mei"), "--reason", "Mei takes over from Carol.")
    home("token", "create", "audit", "--role", "auditor")
    return home


def files_of(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, files, compression=ZIP_DEFLATED):
    with ZipFile(path, "w", compression) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            archive.writestr(name, content)
    return path


def signed_again(home, files, **changes):
    """What the holder of the home's key can do."""
    digests = {
        name: {"sha256": sha256(content).hexdigest(), "size": len(content)}
        for name, content in files.items()
        if name != "manifest.json"
    }
    manifest = msgspec.convert(json.loads(files["manifest.json"]) | {"files": digests} | changes, Manifest)
    return files | {"manifest.json": msgspec.json.encode(sign(manifest, signing_key(Home(home.path))))}


if __name__ == "__main__":
    target = Path(sys.argv[1]) if sys.argv[1:] else FROZEN / f"evidence-{FORMAT}.zip"
    target.unlink(missing_ok=True)
    with TemporaryDirectory() as folder:
        home_with_merges(Path(folder))("evidence", "--since", SINCE, target)
    target.chmod(0o644)
