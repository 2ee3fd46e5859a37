"""Generate a Python and a TypeScript client, type-check their use, and run it against a server.

Run `python -m tests.clients.check`. It also makes a fit from Java. It needs Node.js and a JDK, and
installs the generators in a temporary folder, since openapi-python-client wants an older httpx
than the tests use.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.serving import serving

HERE = Path(__file__).parent
ROOT = HERE.parent.parent

PYTHON_STEPS = """
{python} -m venv --without-pip venv
{python} -m pip --python venv/bin/python install -q --no-compile openapi-python-client==0.29.1
venv/bin/openapi-python-client generate --path openapi.json --config generator.yaml \
    --meta none --output-path fitd_client --fail-on-warning
{python} -m mypy --strict --follow-imports silent --python-executable venv/bin/python use_client.py
venv/bin/python use_client.py {url}
no_proxy=127.0.0.1 venv/bin/python example.py
"""
TYPESCRIPT_STEPS = """
npm install --prefix . --no-audit --no-fund --ignore-scripts \
    openapi-typescript@7.13.0 openapi-fetch@0.17.0 typescript@5.9.3
node_modules/.bin/openapi-typescript openapi.json --default-non-nullable=false --output fitd.d.mts
node_modules/.bin/tsc --strict --module nodenext use_client.mts example.mts
node use_client.mjs {url}
node example.mjs
"""
JAVA_STEPS = "java UseClient.java {url}"

#: By language, the file for the docs' example, and a line that fails unless it got a fit.
EXAMPLES = {
    "python": ("example.py", "assert reply.converged\n"),
    "ts": ("example.mts", "if (!data?.converged) throw error;\n"),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, serving() as url:
        shutil.copytree(HERE, folder, dirs_exist_ok=True)
        shutil.copy(ROOT / "openapi" / "openapi.json", folder)
        page = (ROOT / "docs" / "clients.md").read_text("utf-8")
        for language, (name, check) in EXAMPLES.items():
            (code,) = re.findall(rf"(?s)```{language}\n(.*?)```", page)
            Path(folder, name).write_text(code.replace("http://127.0.0.1:8000", url) + check)
        scripts = [
            steps.format(python=shlex.quote(sys.executable), url=url)
            for steps in (PYTHON_STEPS, TYPESCRIPT_STEPS, JAVA_STEPS)
        ]
        jobs = [subprocess.Popen(["sh", "-ec", script], cwd=folder) for script in scripts]
        statuses = [job.wait() for job in jobs]
    sys.exit(any(statuses))
