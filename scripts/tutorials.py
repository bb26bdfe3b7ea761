"""Run the tutorials as a reader would. Then put what they printed into their pages, and keep the pictures they saved.

What a Python block prints goes into the text block that follows it. Read the prose afterwards: it may quote a figure.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TUTORIALS = ROOT / "docs/tutorials"
CODE_AND_OUTPUT = re.compile(r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n.*?^```\n)?", re.M | re.S)
SEPARATOR = "-- end of block --\n"


def python(*arguments, folder):
    """Returns what it printed. It gets one thread, since the last digits of a loss depend on their number."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def refresh(page, folder):
    text = page.read_text()
    blocks = [match["code"] for match in CODE_AND_OUTPUT.finditer(text)]
    (folder / "page.py").write_text(f"print({SEPARATOR!r}, end='')\n".join(blocks))
    outputs = iter(python("page.py", folder=folder).split(SEPARATOR))

    def with_output(match):
        output = next(outputs)
        return f"```python\n{match['code']}```\n" + (f"\n```text\n{output}```\n" if output else "")

    page.write_text(CODE_AND_OUTPUT.sub(with_output, text))
    for name in re.findall(r"\]\(images/(.+?)\)", text):
        shutil.copyfile(folder / name, TUTORIALS / "images" / name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        python("-m", "mixfeed", "demo", folder=temporary)
        shutil.copy(ROOT / "examples/tiny_detector.py", temporary)
        for page in sorted(TUTORIALS.glob("*.md")):
            refresh(page, Path(temporary))
