"""Both pages in Chromium, on screen and on A4."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from filed_runs import file_run
from support import command

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)

# The pages hold no script, so a frame around them does the measuring.
FRAME = """<meta charset="utf-8"><body onload="document.body.textContent = JSON.stringify(
  Array.from(frames, frame => frame.document).map(page => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    heading: page.querySelector('h2').getBoundingClientRect().bottom,
    charts: [...page.querySelectorAll('.chart > svg')].map(each => each.getBoundingClientRect().height),
    lost: [...page.links].filter(link => !page.getElementById(decodeURIComponent(link.hash.slice(1)))).length})))">"""

pytestmark = pytest.mark.skipif(not (CHROMIUM and shutil.which("pdftotext")), reason="needs chromium and pdftotext")


def chromium(folder, *arguments):
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    argv = [CHROMIUM, *OFFLINE.split(), *as_root, f"--user-data-dir={folder / 'profile'}", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, timeout=120, check=True).stdout


@pytest.mark.parametrize("hosts", ["gpu-01", "gpu-[01-64]"])
def test_the_pages_fit_a_screen_and_a4(lease, hosts):
    rate = {"method": {"unit": "GB/s"}, "title": "存储顺序读带宽", "text": "乙方保证持续顺序读带宽。" * 20}
    clauses = [command(f"4.{number}", f"read-{number}" + "x" * 200, "5 GB/s", **rate) for number in range(1, 17)]
    clauses.append(command("5 (a)", "a", "5 GB/s", method={"unit": "GB/s"}, each={"timeout": ["1 s", "2 s"]}))
    lease.hosts(hosts).write(*clauses, contract="算力租赁合同", parties={"customer": "示例客户", "provider": "Example"})
    file_run(lease, 0, lambda case, arm: 4.5 + int(case.host[-2:]) / 10 if case.clause.id == "4.2" else 6)
    assert lease.gpuaccept("report").returncode == 1
    assert lease.gpuaccept("annex", "lease.yaml").returncode == 0
    pages = [lease.out / "signoff.html", lease.folder / "lease.annex.html"]

    frame = lease.folder / "frame.html"
    views = [(page, width) for page in pages for width in (1280, 760, 390)]
    frame.write_text(
        FRAME + "".join(f'<iframe width={w} srcdoc="{html.escape(p.read_text())}"></iframe>' for p, w in views)
    )
    measured = json.loads(re.search(r"\[\{.*\}\]", chromium(lease.folder, "--dump-dom", frame.as_uri()))[0])
    assert [(view["overflow"], view["lost"]) for view in measured] == [(0, 0)] * len(views)
    for view in measured[:3]:
        assert view["heading"] < 300
        assert min(view["charts"]) > 60

    for page, opening in zip(pages, ("Rejected", "Schedule of limits"), strict=True):
        pdf = page.with_suffix(".pdf")
        chromium(lease.folder, "--no-pdf-header-footer", f"--print-to-pdf={pdf}", page.as_uri())
        sheets = subprocess.check_output(["pdftotext", "-layout", pdf, "-"], text=True).split("\f")[:-1]
        boxes = subprocess.check_output(["pdftotext", "-bbox", pdf, "-"], text=True)
        assert re.search(r'<page width="59[45]\.\d+" height="84[12]\.', boxes)
        assert max(map(float, re.findall(r'xMax="([\d.]+)"', boxes))) < 556
        assert opening in sheets[0]
        assert all(f"Page {number} of {len(sheets)}" in sheet for number, sheet in enumerate(sheets, 1))
        assert all(words in sheets[-1] for words in ("Signatures", "For the customer", "For the provider", "Date"))
        assert len(sheets) < 14
