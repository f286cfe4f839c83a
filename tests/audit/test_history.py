import json
import random
import shutil
import threading
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from filed_runs import file_run
from prometheus_client.parser import text_string_to_metric_families
from support import clause, command, printing

from pytest_gpuaccept.errors import GpuacceptError, Mistakes
from pytest_gpuaccept.language.limits import Range
from pytest_gpuaccept.lease.drift import drift_in
from pytest_gpuaccept.lease.history import History
from pytest_gpuaccept.lease.joining import join
from pytest_gpuaccept.lease.timeline import Timeline
from pytest_gpuaccept.measures.command import values
from pytest_gpuaccept.reasons import Reason
from pytest_gpuaccept.report import webhook
from pytest_gpuaccept.report.compliance import groups_of
from pytest_gpuaccept.report.export import as_csv
from pytest_gpuaccept.report.folding import fold
from pytest_gpuaccept.report.history_page import history_page
from pytest_gpuaccept.report.history_text import history_lines
from pytest_gpuaccept.report.prometheus import write_metrics
from pytest_gpuaccept.run.assessment import Assessment
from pytest_gpuaccept.run.folder import RunFolder
from pytest_gpuaccept.run.manifest import differences, seal

TIERS = [{"shortfall": "25%", "credit": "30%"}, {"shortfall": "5%", "credit": "10%"}]
REMEDY = {"credits": TIERS, "claim_within": "30 days"}


class Days:
    """Real runs, a day apart from 1 March 2026, on hosts that print what they are told."""

    def __init__(self, lease):
        self.lease, self.day = lease, date(2026, 3, 1)
        self.agree()

    def agree(self, *more, remedy=REMEDY, method=None, **top):
        rate = command("1", "rate", "at least 100", remedy=remedy, method=method or {})
        self.lease.write(rate, *more, **{"fee": "10,000 USD/month", **top})

    def run(self, *rates):
        hosts = [f"gpu-{number:02}" for number in range(1, len(rates) + 1)]
        self.lease.hosts(*hosts)
        for host, rate in zip(hosts, rates, strict=True):
            self.lease.tool("rate", printing(rate), host)
        folder = RunFolder(self.lease.measure().folder)
        record = folder.record()
        record.started = record.ended = record.started.replace(self.day.year, self.day.month, self.day.day, 3)
        for host in (host for host, rate in zip(hosts, rates, strict=True) if rate == "busy"):
            shutil.rmtree(folder.evidence_dir("1", host).folder)
            record.withheld.setdefault("1", {})[host] = Reason(
                "deferred", t"deferred: the host is busy"
            ).as_explanation()
        folder.write(Assessment(folder, record, folder.plan()).results())
        folder.seal(record)
        self.day += timedelta(1)
        return folder

    def each(self, *rates):
        for rate in rates:
            self.run(rate)
        return self.history()

    def history(self, today=None, **options):
        return History(Timeline.read(self.lease.out, **options), today or self.day)


@pytest.fixture
def days(lease):
    return Days(lease)


def states(history):
    return [each.state for each in history.standings]


def text(history):
    return "\n".join(history_lines(history))


def test_a_breach_stands_apart_from_drift(days):
    for rates in [(200, 200, 200), (201, 199, 200), (200, 150, 200), (199, 151, 90), (200, 149, 80)]:
        days.run(*rates)
    assert states(days.history()) == ["holds", "drift", "breach"]
    said = text(days.history())
    assert "clause 1, value on gpu-03, since 2026-03-04: 80 is 20.0% below the guaranteed 100" in said
    assert "clause 1, value on gpu-02: 200 at first, 150 now (-24.8%)" in said
    assert "...FF" in said
    assert said.endswith("BREACH: of 3 guaranteed cases, 1 in breach, 1 drifting, 1 holding")


def test_only_a_pass_ends_a_breach(days):
    assert states(days.each(120, 80, "garbage", "busy")) == ["breach"]
    (standing,) = days.each(120).standings
    assert (standing.state, standing.recovered) == ("holds", True)


def test_an_error_or_a_long_deferral_is_unproven_and_earns_nothing(days):
    assert states(days.each(120, "garbage")) == ["unproven"]
    assert states(days.each(120, *["busy"] * 6)) == ["deferred"]
    history = days.each("busy")
    assert (states(history), history.claims) == (["unproven"], [])


def test_dropping_a_host_keeps_its_breach_in_sight(days):
    days.run(120, 80)
    history = days.each(120)
    assert "no longer tested, and last seen in breach: clause 1, value on gpu-02" in text(history)
    assert webhook.message(history)["state"] == "breach"
    assert "gpu-02" in history_page(history)
    assert history.claims[0].amount == pytest.approx(1000)


@pytest.mark.parametrize(("rate", "amount"), [(96, 0), (95, 1000), (76, 1000), (75, 3000)])
def test_a_month_earns_one_credit_by_its_worst_tier(days, rate, amount):
    (claim,) = days.each(99, rate, rate).claims
    assert claim.amount == pytest.approx(amount)
    assert claim.last_day == (date(2026, 4, 1) if amount else date(2026, 3, 31))


def test_a_breach_that_is_too_old_gives_way_to_one_that_can_still_be_claimed(days):
    days.each(50, 90)
    shown = [days.history(today).claims[0] for today in (date(2026, 3, 31), date(2026, 4, 1), date(2026, 4, 2))]
    assert [(round(claim.amount), claim.lapsed) for claim in shown] == [(3000, False), (1000, False), (3000, True)]
    assert "a credit of 1,000.00 USD (10% tier); claim by 2026-04-01 (today)" in text(days.history(date(2026, 4, 1)))


def test_each_month_has_its_own_claim_which_may_run_from_its_end(days):
    days.agree(remedy=REMEDY | {"claim_from": "Month end"})
    days.day = date(2026, 3, 31)
    claims = days.each(90, 90).claims
    assert [(each.month, each.last_day) for each in claims] == [
        ("2026-04", date(2026, 5, 30)),
        ("2026-03", date(2026, 4, 30)),
    ]


def test_a_fee_for_each_server_credits_each_by_its_own_tier_up_to_the_cap(days):
    days.agree(command("2", "rate", "at least 100", remedy=REMEDY), fee="$1,000 per server per month", credit_cap="40%")
    days.run(120, 90, 50)
    assert [(round(each.amount), each.capped) for each in days.history().claims] == [(400, False), (200, True)]


def test_the_shortfall_is_only_what_the_interval_proves(days):
    days.agree(method={"repeats": 3})
    counter = days.lease.folder / "count"
    days.lease.tool("rate", f"#!/bin/sh\necho >> {counter}; expr 68 + 2 \\* $(wc -l < {counter})\n")
    assert days.lease.measure().case()["value"] == 72
    (claim,) = days.history(date(2000, 1, 1)).claims
    assert (claim.worst.shortfall, claim.worst.credit) == (pytest.approx(0.2303, abs=1e-4), 0.1)


def test_a_missed_target_is_no_breach_and_a_wrong_label_misses_everything(days):
    days.agree(
        command("2", "rate", "at least 500", force="target", remedy=REMEDY), command("3", "echo a", "b", remedy=REMEDY)
    )
    history = days.each(120)
    assert states(history) == ["holds", "target missed", "breach"]
    assert [(each.clause, each.worst.shortfall) for each in history.claims] == [("3", 1)]


@pytest.mark.parametrize(
    ("top", "said"),
    [
        ({"fee": "10,000"}, "not an amount in one currency"),
        ({"fee": "10,000 USD"}, "for how long"),
        ({"fee": "2 USD per GPU-hour"}, "for one server"),
        ({"remedy": {"credits": [TIERS[0], TIERS[0]]}}, "same shortfall"),
    ],
)
def test_an_unclear_remedy_is_a_mistake(days, top, said):
    days.agree(**top)
    with pytest.raises(Mistakes, match=rf"lease.yaml:\d+: .*{said}"):
        days.lease.measure()


def test_another_method_is_pointed_out_and_is_not_drift(days):
    days.each(200, 200)
    days.agree(method={"timeout": "10 s"})
    history = days.each(150, 150, 150)
    assert states(history) == ["holds"]
    assert "2026-03-03 method: clause 1 is measured otherwise, as the contract was edited: timeout is 10 s" in text(
        history
    )
    assert "may be disputed" in text(days.each(80))
    assert "may be disputed" not in text(days.history(since=date(2026, 3, 3)))


def test_a_swapped_mount_is_seen_across_runs_that_did_not_look(days):
    capacity = clause("2", "storage.capacity", {"path": str(days.lease.volume)}, {"filesystem": "*"})
    days.agree(capacity)
    first = days.run(120).path / "results.json"
    stored = json.loads(first.read_text())
    stored["identity"]["gpu-01"][f"mount {days.lease.volume}"] = "/dev/md0 (xfs)"
    first.write_text(json.dumps(stored))
    seal(first.parent)
    days.agree()
    days.run(120)
    days.agree(capacity)
    assert (
        text(days.each(120, 120)).count(f"2026-03-03 swap: gpu-01: mount {days.lease.volume} was /dev/md0 (xfs)") == 1
    )


def test_changed_unfinished_and_foreign_runs_are_named_and_left_out(days):
    changed, unfinished, damaged = (days.run(80).path for _ in range(3))
    (changed / "results.json").write_text((changed / "results.json").read_text().replace('"fail"', '"pass"'))
    (unfinished / "SHA256SUMS").unlink()
    (damaged / "run.json").write_text("{")
    days.agree(contract="Another lease")
    days.run(80)
    days.agree()
    history = days.each(120)
    assert (len(history.timeline.runs), len(history.timeline.left_out)) == (1, 3)
    assert f"run {changed.name} is left out: results.json has changed" in text(history)
    assert states(days.history(title="Another lease")) == ["breach"]


def test_no_runs_is_a_clear_error(lease):
    done = lease.gpuaccept("history")
    assert (done.returncode, done.stderr.partition(";")[0]) == (4, "acceptance holds no finished run")


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.15])
def test_noise_and_one_bad_day_are_seldom_drift_and_a_real_fall_is(noise):
    chance, floor = random.Random(1), Range("", low=1)

    def share_flagged(last):
        series = ([chance.gauss(level, noise) for level in [1] * 27 + last] for _ in range(1000))
        return sum(bool(drift_in(values, floor)) for values in series) / 1000

    assert share_flagged([1, 1, 1]) <= 0.005
    assert share_flagged([1, 1, 0.3]) <= 0.01
    assert share_flagged([1 + 6 * noise] * 3) == 0
    assert share_flagged([0.95 - 6 * noise] * 3) >= 0.9


def test_a_steady_slope_is_drift_and_a_repair_is_not(days):
    assert drift_in([130, 118, 112, 106, 104, 101], Range("", low=98)).now == 104
    assert not drift_in([11, 11, 15, 15, 15], Range("", low=10, high=30))
    days.lease.write(command("1", "rate", "exactly 8"))
    assert states(days.each(6, 6, 8, 8, 8)) == ["holds"]


def test_no_escape_from_a_contract_reaches_a_file(days, tmp_path):
    days.agree(command("2", "echo 1", "1", title="\x1b[2J"), contract="A \x1b[31mlease")
    write_metrics(days.each(120), tmp_path / "lease.prom")
    for content in ((tmp_path / "lease.prom").read_bytes(), as_csv(join([days.lease.out]))):
        assert b"\x1b" not in content
        assert "\ufffd[".encode() in content


def test_the_page_and_the_metrics_keep_text_as_text(days, tmp_path):
    odd = '<img src=x> "a\\b"'
    days.agree(command("2", "echo '<b>'", "plain", title=odd), contract=odd)
    days.run(120, 130, "garbage")
    days.run(120, 80, "garbage")
    page = history_page(days.history())
    assert ("<img" in page, "<b>'" in page, "<svg" in page, "1,000.00 USD" in page) == (False, False, True, True)
    write_metrics(days.history(), tmp_path / "lease.prom")
    families = text_string_to_metric_families((tmp_path / "lease.prom").read_text())
    samples = [sample for family in families for sample in family.samples if sample.labels.get("clause") == "1"]
    assert {sample.labels["contract"] for sample in samples} == {odd}

    def by_host(name):
        return {each.labels.get("host"): each.value for each in samples if each.name == f"gpuaccept_{name}"}

    assert by_host("case_breach") == {"gpu-01": 0, "gpu-02": 1, "gpu-03": 0}
    assert by_host("case_unproven") == {"gpu-01": 0, "gpu-02": 0, "gpu-03": 1}
    assert by_host("case_value") == {"gpu-01": 120, "gpu-02": 80}
    assert by_host("claim_credit") == {None: 1000}


@pytest.fixture
def receiver(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    monkeypatch.setattr(webhook, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.statuses, server.url = [], [], f"http://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_webhook_hears_of_a_breach_and_its_end_and_is_otherwise_quiet(days, receiver, monkeypatch):
    monkeypatch.setenv("GPUACCEPT_WEBHOOK", receiver.url)
    days.agree(contract="<!channel>")
    days.run(120)
    assert "nothing to tell" in days.lease.gpuaccept("history").stdout
    days.run(80)
    assert days.lease.gpuaccept("history").returncode == 0
    (body,) = receiver.bodies
    assert (body["state"], body["events"][0]["kind"]) == ("breach", "breach")
    assert body["text"].startswith("&lt;!channel&gt;: ")
    assert [event["kind"] for event in webhook.message(days.each(120))["events"]] == ["recovered", "claim"]
    assert webhook.message(days.each(120)) is None
    assert webhook.message(days.history(date(2026, 3, 25)))["claims"][0]["last_day"] == "2026-04-01"


@pytest.mark.parametrize(("statuses", "tries"), [([500] * 3, 3), ([404], 1), ([307], 1)])
def test_a_webhook_that_refuses_is_an_error_that_hides_its_url(receiver, statuses, tries):
    receiver.statuses = list(statuses)
    with pytest.raises(GpuacceptError, match=f"status {statuses[0]}") as error:
        webhook.post(receiver.url, {})
    assert (len(receiver.bodies), "secret-path" in str(error.value)) == (tries, False)


def test_a_webhook_is_tried_again(receiver):
    receiver.statuses = [503]
    webhook.post(receiver.url, {"n": 1})
    assert receiver.bodies == [{"n": 1}] * 2


def test_a_pass_from_long_ago_is_not_shown_as_holding(days):
    days.agree(command("2", "echo 1", "1", retest="no"))
    days.day = date(2020, 1, 1)
    days.run(120)
    days.lease.pytest("--contract-periodic")
    assert [each.state for each in days.history().standings][1] == "not re-tested"


def test_the_breach_that_a_killed_run_saw_is_told(lease):
    lease.write(command("1", "rate", "at least 100"), command("2", "rate", "at least 1"))
    file_run(lease, 0, 120)
    file_run(lease, 1, 80, sealed=False)
    history = History(Timeline.read(lease.out), date(2026, 3, 4))
    assert (states(history), webhook.message(history)["state"]) == (["breach", "holds"], "breach")


@pytest.mark.parametrize(("later", "earlier", "state"), [(80, 120, "breach"), (120, 80, "holds")])
def test_a_resumed_run_counts_from_when_it_measured(lease, later, earlier, state):
    lease.write(command("1", "rate", "at least 100"))
    resumed = RunFolder(file_run(lease, 0, later, clock=2 * 86400))
    record = resumed.record()
    record.ended += timedelta(2)
    resumed.write(Assessment(resumed, record, resumed.plan()).results())
    resumed.seal(record)
    file_run(lease, 1, earlier)
    (group,) = groups_of(History(Timeline.read(lease.out), date(2026, 3, 5)).standings)
    assert (group.state, group.worst.recovered) == (state, state == "holds")
    assert group.decided == f"{record.ended:%Y-%m-%d}"


@pytest.mark.usefixtures("distinct_machines")
def test_a_total_of_fewer_hosts_lifts_no_breach(lease):
    lease.hosts("a", "b").measure(command("1", "echo 40", "at most 50", scope="total"))
    lease.hosts("a").measure()
    assert states(History(Timeline.read(lease.out), date.today())) == ["breach"]


def test_no_output_replaces_a_contract_or_enters_a_run(days):
    run, signed = days.run(120).path, days.lease.contract.read_text()
    cost = ("cost", "--throughput=9 tokens/s", "--rent=1 USD/h", "--gpus=1", "--utilization=50%", "--html")
    for words in (("history", "--html"), ("history", "--prometheus"), ("bundle", run, "-o"), ("annex", "--out"), cost):
        for target in ("lease.yaml", run / "signoff.html", run / "new.zip", "."):
            done = days.lease.gpuaccept(*words, target)
            assert (done.returncode, done.stderr.startswith("--")) == (4, True), (words, done.stderr)
    assert (days.lease.contract.read_text(), differences(run)) == (signed, [])
    assert days.lease.gpuaccept("doctor", ".").returncode == 4
    (days.lease.folder / "SHA256SUMS").touch()
    assert days.lease.gpuaccept("annex").returncode == 0


def test_the_latest_figure_is_never_an_older_one(days):
    (group,) = groups_of(days.each(120, "broken").standings)
    assert (group.first, group.latest) == ("120", "")


def test_a_wait_without_end_is_the_worst_figure(lease, monkeypatch):
    lease.hosts("a", "b").write(command("1", "wait", "at most 5 s", method={"unit": "s"}))
    monkeypatch.setattr(values, "amount", lambda text, *_: float(text))
    file_run(lease, 0, 1)
    file_run(lease, 1, lambda case, arm: "inf" if case.host == "b" else 6)
    file_run(lease, 2, lambda case, arm: "inf" if case.host == "b" else 7)
    history = History(Timeline.read(lease.out), date(2026, 3, 5))
    assert [group.latest for group in groups_of(history.standings)] == ["never"]
    assert "never" in history_page(history)
    assert [row.worst.host for row in fold(history.latest.folder.results().cases)] == ["b"]


def test_a_shortfall_is_never_rounded_up_to_a_tier(days):
    assert "a proven 4.9%; no credit" in text(days.each(95.04))


def test_a_last_run_that_cannot_be_counted_is_news(days):
    days.run(120)
    file_run(days.lease, 40_000, 120, sealed=False)
    assert [event["kind"] for event in webhook.message(days.history())["events"]] == ["left out"]


def test_a_mistyped_webhook_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(webhook, "PAUSES", ())
    with pytest.raises(GpuacceptError, match="nothing was delivered"):
        webhook.post("http://localhost..:1/hook", {})
