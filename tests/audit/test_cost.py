import contextlib
import json
import math
import random
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import Lease, clause, command

from pytest_gpuaccept.errors import Mistakes
from pytest_gpuaccept.language.money import Price, parse_amount, parse_price
from pytest_gpuaccept.measures.base import Context
from pytest_gpuaccept.measures.catalog.cost import MEASURE, CostMethod
from pytest_gpuaccept.measures.costing import OWNING, CostKeys, Costs
from pytest_gpuaccept.reasons import Reason
from pytest_gpuaccept.run.plan import open_plan
from pytest_gpuaccept.verdict.reading import Reading, Unknown

RENTED = {"gpus": "8", "utilization": "60%", "rent": "2.50 USD per GPU-hour"}


def costs(**keys):
    return Costs.of(CostKeys.model_validate({"gpus": "8", "utilization": "60%", **keys}))


def owned(**parts):
    return costs(**dict.fromkeys(OWNING, "0") | parts)


def test_from_30_to_60_percent_the_fixed_cost_of_a_token_halves():
    rented = costs(**RENTED)
    assert rented.per_million_tokens(1000, 0.6) / rented.per_million_tokens(1000, 0.3) == pytest.approx(0.5)


def test_the_whole_cost_falls_41_2_percent_where_30_percent_of_it_varies():
    mixed = owned(cards="7 USD/h", power="5 USD/h", idle_power="0%")
    assert mixed.variable * 0.6 / mixed.hourly(0.6) == pytest.approx(0.3)
    assert round(1 - mixed.per_million_tokens(1000, 0.6) / mixed.per_million_tokens(1000, 0.3), 3) == 0.412


def test_recomputing_the_cache_makes_a_token_18_3_times_as_dear():
    rented = costs(**RENTED)
    assert round(rented.per_million_tokens(4.1, 0.6) / rented.per_million_tokens(74.9, 0.6), 1) == 18.3


@pytest.mark.parametrize("useful", [0.05, 0.10])
def test_gpus_that_wait_on_storage_waste_their_full_cost_power_included(useful):
    own = owned(cards="7 USD/h", power="3 USD/h", idle_power="0%")
    assert own.monthly_waiting(1 - useful, 1.0) == pytest.approx((1 - useful) * 7300)


def test_all_six_parts_count():
    parts = {"facility": "730 USD/month", "network": "24 USD/day", "storage": "8,760 USD/year", "staff": "$1/h"}
    own = costs(cards="$35,040 per GPU over 4 years", power="10 kW at 0.10 USD/kWh", price="$5", **parts)
    assert own.hourly(0.5) == pytest.approx(13)
    assert own.per_gpu_hour(0.5) == pytest.approx(3.25)
    assert own.per_million_tokens(1000, 0.5) == pytest.approx(13 / 1.8)
    assert own.monthly_shortfall(750, 1000, 0.5) == pytest.approx(13 * 730 / 4)


def test_at_the_break_even_point_a_token_costs_its_price():
    chance = random.Random(3)
    for _ in range(200):
        cards, power, price = (f"{chance.uniform(1, 30):.1f} EUR" for _ in range(3))
        own = owned(cards=f"{cards}/h", power=f"{power}/h", idle_power=f"{chance.randrange(101)}%", price=price)
        rate = chance.uniform(10, 10_000)
        if math.isfinite(point := own.break_even(rate)):
            assert own.per_million_tokens(rate, point) == pytest.approx(own.price)
        else:
            assert own.per_million_tokens(rate, 1) > own.price


@pytest.mark.parametrize(
    ("text", "price"),
    [
        ("$2.50/GPU-hour", Price(2.5, "USD", "GPU")),
        ("2.5 usd per GPU per hr", Price(2.5, "USD", "GPU")),
        ("EUR 7,300 a month", Price(10, "EUR")),
        ("7 300 €/Month per server", Price(10, "EUR", "server")),
        ("＄７３０/mo", Price(1, "USD")),
        ("876k CNY for 2 years", Price(50, "CNY")),
        ("5,000 W at £0.2 per kWh", Price(1, "GBP")),
    ],
)
def test_prices_as_people_write_them(text, price):
    assert parse_price(text) == price


@pytest.mark.parametrize(
    "text", ["2.50", "2.50 USD", "2,5 EUR/h", "7.300 EUR/month", "$5 CAD/h", "¥5/h", "-1 USD/h", "1 USD/0 h", "5 USD/m"]
)
def test_an_unclear_price_is_refused(text):
    with pytest.raises(ValueError, match=r"write|not"):
        parse_price(text)


def test_a_mutated_price_is_a_clear_error_or_a_sound_price():
    chance = random.Random(5)
    for _ in range(5000):
        text = list(chance.choice(["$2.50 per GPU-hour", "300,000 USD over 4 years", "10 kW at 0.12 USD/kWh", "4 EUR"]))
        for _ in range(chance.randint(1, 3)):
            text[chance.randrange(len(text))] = chance.choice(["", "0", "e9", "²", "٣", "\0", *" ,./-$k", "9" * 70])
        with contextlib.suppress(ValueError):
            assert 0 <= parse_price("".join(text)).hourly < math.inf
        with contextlib.suppress(ValueError):
            assert 0 <= parse_amount("".join(text)).amount < math.inf


def read(goodput):
    method = CostMethod.model_validate({**RENTED, "utilization": "100%", "throughput_from": "1"})
    context = Context(Path(), list, findings=lambda _: {"goodput": goodput})
    return MEASURE.read(method, [], context)["per_million_tokens"][0]


def test_the_throughputs_interval_and_bias_carry_through():
    rate = Reading(1000, 500, 2000)
    cost = read(rate)
    assert [cost.low, cost.value, cost.high] == pytest.approx([20 / 7.2, 20 / 3.6, 20 / 1.8])
    assert read(rate.may_be_lower(Reason("why", t"a cache"))).high == math.inf
    why = Reason("slow_client", t"a slow client")
    assert (read(rate.may_be_higher(why)).low, read(rate.may_be_higher(why)).doubt) == (-math.inf, why)
    assert read(Reading.exact(0)).low == math.inf
    assert "it broke" in str(read(Unknown(Reason("why", t"it broke"))).why)


def inference(endpoint="http://server.example/v1", **method):
    load = {"model": "m", "prompt_tokens": 8, "output_tokens": 4, "requests": 4, "concurrency": 2}
    return clause("1", "inference", {"endpoint": endpoint, **load, **method}, {"output_throughput": "900k tokens/s"})


def cost(require, **method):
    return clause("2", "cost", {"throughput_from": "1", **RENTED, **method}, require)


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        (inference(), cost({"per_million_tokens": "3 USD"}), "clause 1 has no goodput"),
        (command("1", "true", "1"), cost({"per_million_tokens": "3 USD"}), "command has no token rate"),
        (inference(), cost({"per_million_tokens": "at most 3 EUR"}), "limit is in EUR and the costs are in USD"),
        (inference(), cost({"per_million_tokens": "at most 3"}), "has no unit"),
        (inference(), cost({"per_gpu_hour": "3 USD"}, staff="1 EUR/h"), "use one currency"),
        (inference(), cost({"per_gpu_hour": "3 USD"}, cards="1 USD/h"), "exclude each other"),
        (inference(), cost({"break_even_utilization": "50%"}), "needs `price`"),
    ],
)
def test_mistakes_are_found_before_anything_runs(lease, first, second, said):
    with pytest.raises(Mistakes, match=rf"lease.yaml:\d+: .*{said}"):
        open_plan(lease.write(first, second).contract, None)


def test_a_cost_clause_keeps_to_its_hosts(lease):
    on_b = cost({"per_gpu_hour": "3 USD"}, throughput="output_throughput") | {"hosts": "b"}
    plan, _ = open_plan(lease.hosts("a", "b").write(inference(), on_b).contract, None)
    assert plan.hosts_of["2"] == ["b"]
    for other in ({"hosts": "a"}, {"scope": "total"}):
        with pytest.raises(Mistakes, match="no figure for these hosts"):
            open_plan(lease.write(inference() | other, on_b).contract, None)


class FourTokens(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        events = [
            {"choices": [{"delta": {"content": "a"}, "finish_reason": end}]} for end in (None, None, None, "length")
        ]
        for event in (*events, {"choices": [], "usage": {"prompt_tokens": 8, "completion_tokens": 4}}):
            time.sleep(0.01)
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


@pytest.fixture(scope="module")
def served():
    """The inference clause is measured in one run, and the cost clause judged in a later one."""
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), FourTokens) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        lease = Lease(Path(folder))
        limits = {"per_million_tokens": "at most 1 USD", "per_gpu_hour": "at most 5 USD", "per_request": "9 USD"}
        lease.write(inference(f"http://127.0.0.1:{server.server_port}/v1", ttft_limit="20 s"), cost(limits))
        try:
            lease.first = lease.pytest("lease.yaml::1")
        finally:
            server.shutdown()
        lease.second = lease.pytest("lease.yaml::2")
        yield lease


def test_a_cost_clause_builds_on_an_earlier_runs_goodput(served):
    rate, million = served.first.case("1")["value"], served.second.case("2", "per_million_tokens")
    assert million["value"] == pytest.approx(20 / (rate * 0.0036 * 0.6))
    assert (million["unit"], million["verdict"] in ("fail", "inconclusive")) == ("USD", True)
    assert served.second.case("2", "per_request")["value"] == pytest.approx(million["value"] * 4e-6)
    assert served.second.case("2", "per_gpu_hour")["shown"] == "4.17 USD"


def test_the_command_takes_its_figures_from_a_run_and_options_replace_them(served):
    million = served.second.case("2", "per_million_tokens")["value"]
    done = served.gpuaccept(
        "cost", served.second.folder, "--rent", "$10/h", "--promised", "900k tokens/s", "--html", "c.html"
    )
    assert f"A million output tokens cost {million / 2:,.2f} USD" in done.stdout, done.stdout + done.stderr
    assert "goodput of clause 1 on gpu-01" in done.stdout
    assert "The shortfall of 100.0% against the promised 900,000 tokens/s costs 7," in done.stdout
    assert (served.folder / "c.html").read_text().count("<figure") == 1


def test_the_command_needs_no_run(lease):
    options = ["--throughput", "2,400 tokens/s", "--gpus", "8", "--rent", "20 USD/h", "--price", "4 USD"]
    said = lease.gpuaccept("cost", *options, "--utilization", "60%", "--gpu-wait", "90%").stdout
    assert "cost 3.86 USD.\nAt 4.00 USD a million, it breaks even at 57.9% utilization.\n" in said
    assert "waste 7,884.00 USD a month" in said
    done = lease.gpuaccept("cost", *options, "--utilization", "60")
    assert (done.returncode, done.stderr) == (4, "utilization: '60' has no unit; write it like '99%'\n")


@pytest.mark.parametrize("text", ["2.50 USD/hour each", "30,000 USD each over 4 years", "14.625 EUR/month"])
def test_a_price_that_may_be_many_times_higher_is_refused(text):
    with pytest.raises(ValueError, match="write"):
        parse_price(text)
