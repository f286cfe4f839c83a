import pytest
from support import sample

from pytest_gpuaccept.agent.llm.server import Server
from pytest_gpuaccept.tools.model_servers import CacheCounts, counts_between, parse_counters


def sglang(prompt, **hits):
    lines = (f'sglang:cached_tokens_total{{cache_source="{source}"}} {count}' for source, count in hits.items())
    return "\n".join([f"sglang:prompt_tokens_total {prompt}", *lines])


def vllm(prompt, gpu, tier):
    counts = {"prompt_tokens": prompt, "prefix_cache_queries": prompt, "prefix_cache_hits": gpu}
    counts |= {"gpu_prefix_cache_hits": gpu, "gpu_prefix_cache_queries": prompt, "external_prefix_cache_hits": tier}
    return "\n".join(f"vllm:{name}_total {count}\nvllm:{name}_created 1.7e9" for name, count in counts.items())


def lmcache(prompt, gpu, tier):
    workers = (f'lmcache:num_hit_tokens_total{{worker_id="{rank}"}} {tier}' for rank in range(8))
    return "\n".join([*(line for line in vllm(prompt, gpu, 0).splitlines() if "external" not in line), *workers])


@pytest.mark.parametrize(
    ("before", "after", "counts"),
    [
        (vllm(50, 5, 5), vllm(150, 15, 85), CacheCounts(100, 0.9, 0.1)),
        (vllm(150, 15, 85), vllm(50, 5, 5), CacheCounts()),
        (lmcache(50, 5, 5), lmcache(150, 15, 17), CacheCounts(100, None, 0.1, 1.0)),
        (sglang(50), sglang(150, device=10, storage=80), CacheCounts(100, 0.9, 0.1)),
        (sglang(50), sglang(150, total=90), CacheCounts(100, 0.9, None)),
        ("", vllm(150, 15, 85), CacheCounts()),
    ],
)
def test_what_happened_between_two_readings(before, after, counts):
    assert counts_between(before, after) == counts


@pytest.mark.parametrize(
    "name",
    [
        "sglang-metrics/docs_2024.txt",
        "sglang-metrics/docs_current.txt",
        "vllm-metrics/v0_doc_indented.txt",
        "vllm-metrics/v1_idle_2025-11.txt",
    ],
)
def test_a_real_page_has_a_count_of_prompt_tokens(name):
    assert any("prompt_tokens" in counter for counter, _ in parse_counters(sample(name)))


@pytest.mark.parametrize(
    ("path", "asked"), [("/server_info", ["/server_info"]), ("/get_server_info", ["/server_info", "/get_server_info"])]
)
def test_only_an_older_sglang_is_asked_by_the_older_name(path, asked):
    server, paths = Server.__new__(Server), []
    server._root, server._key = "", ""
    server._document = lambda url: paths.append(url) or ({"version": "1.0.1"} if url == path else {})
    assert (server.version(), paths) == ("SGLang 1.0.1", ["/version", *asked])
