"""Sealed runs whose `command` clauses printed what a test says, so that many runs and hosts cost no logins."""

import itertools
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser

from pytest_gpuaccept.collect.session import new_record
from pytest_gpuaccept.evidence.files import write_whole
from pytest_gpuaccept.report.signoff import write_signoff
from pytest_gpuaccept.run.assessment import Assessment
from pytest_gpuaccept.run.folder import RunFolder
from pytest_gpuaccept.run.plan import open_plan

FIRST_DAY = datetime(2026, 3, 2, 9, tzinfo=UTC)


def file_run(lease, day, printed, gate=None, sealed=True, periodic=False, clock=0, hostname=None):
    """`printed(case, arm)` or a constant is the output; None is a command that broke. `clock` is the hosts' error."""
    plan, _ = open_plan(lease.contract, None)
    began = FIRST_DAY + timedelta(days=day)
    folder = RunFolder(lease.out / f"{began:%Y-%m-%dT%H%M%SZ}-0000000")
    cases = [case for case in plan.cases if gate in (None, case.clause.keys.gate)]
    record = new_record(folder, plan, cases, periodic)
    record.started, record.ended, record.finished = began, began + timedelta(minutes=10) if sealed else None, sealed
    ticks = itertools.count()
    write_whole(folder.contract, plan.contract.file.content)
    for case in {(case.measurement, case.host): case for case in cases}.values():
        for planned in case.terms.rounds:
            output = printed(case, planned.arm) if callable(printed) else printed
            job = case.terms.measure.job(planned.method, plan.context(case.clause))
            facts = {
                "kind": job.kind,
                "args": job.args,
                "host": {"hostname": hostname or case.host},
                "started": began.timestamp() + 60 + next(ticks) / 1000 + clock,
                "steps": [{"name": "command", "argv": ["bash"], "exit": 127 if output is None else 0}],
            }
            files = {"command.stdout": str(output).encode()} if output is not None else {}
            folder.evidence_dir(case.measurement.id, case.host).put(planned.name, facts, files)
    folder.write(record)
    if sealed:
        assessment = Assessment(folder, record, plan)
        folder.write(results := assessment.results())
        write_signoff(assessment, results)
        folder.seal(record)
    return folder.path


class Page(HTMLParser):
    """`text` is what a reader sees, and `tags` are the elements."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self._words = [], [], []
        self.feed(source if isinstance(source, str) else source.read_text())
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs
        self._words.append("" if tag in ("a", "b", "span", "code") else " ")

    def handle_data(self, data):
        if self.tags and self.tags[-1] != "style":
            self._words.append(data)

    def between(self, start, end):
        return self.text.partition(start)[2].partition(end)[0]
