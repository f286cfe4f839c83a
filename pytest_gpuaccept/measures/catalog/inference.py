import os
import re
from collections.abc import Mapping, Sequence

from ...errors import BadKey, Unmeasurable
from ...evidence.round import Round
from ...language.text import one_line
from ...reasons import Reason
from ...verdict.reading import Findings
from ..base import Context, Footprint, JobSpec, Measure
from ..inference.method import InferenceMethod
from ..inference.metrics import METRICS
from ..method import Limits
from ..replay import UNIT_REVISION
lazy from ..inference.findings import excusing_failures, findings_of, total_of
lazy from ..inference.log import RequestLog
lazy from ..inference.workload import packed, repeated_share, workload_of

# Servers differ; these are only figures to plan with.
PROMPT_TOKENS_A_SECOND = 10_000
SECONDS_A_TOKEN = 0.03
LONGEST_JOB = 30 * 86400
EMPTIES_CACHE = Reason("empties_server_cache", t"it empties the server's cache, for its other users too")


class Inference(Measure[InferenceMethod]):
    """The host itself sends streaming requests to the server, after a warm-up and with the cache in the stated state.
    The kernel stamps each reply's bytes as they arrive. The first token is the first text, reasoning or tool call,
    not an empty opening chunk. A failed request counts as infinitely slow and adds no tokens. Percentiles are taken
    over all repeats together. The client's own delays widen the intervals. A restore passes only if the
    server's counters or replies show that the prompts had left GPU memory."""

    name = "inference"
    method = InferenceMethod
    metrics = METRICS
    tried_on = "real llama-server on a CPU, and a server of known timing; vLLM's and SGLang's counters as recorded"
    location_keys = frozenset(
        {"endpoint", "model", "api_key_env", "ca_file", "metrics_url", "evict", "evict_command", "evict_tokens"}
    )
    revisions = (
        UNIT_REVISION,
        Reason("restore_confirmed", t"`cache: restore` passes only where the eviction is confirmed"),
    )

    def complete(self, method: InferenceMethod, limits: Limits) -> InferenceMethod:
        return method.completed(limits)

    def check(self, method: InferenceMethod, context: Context) -> None:
        if method.trace:
            packed(workload_of(method, context.folder), method.speed)

    def footprint(self, method: InferenceMethod, context: Context) -> Footprint:
        resets = method.evict in ("reset", "command")
        return Footprint(
            _expected_seconds(method, context),
            loads=("gpu",),
            shared=not method.on_loopback,
            disruption=EMPTIES_CACHE if resets else None,
        )

    def job(self, method: InferenceMethod, context: Context) -> JobSpec:
        try:
            trace = workload_of(method, context.folder)
            inputs = {**packed(trace, method.speed), "key": _api_key(method).encode()}
        except BadKey as mistake:  # a key that is not set, or a trace that has changed since it was checked
            raise Unmeasurable("inference_bad_input", t"{one_line(str(mistake), 1000)}") from None
        workload = trace.summary()
        args = method.model_dump() | {
            "primed_share": method.primed_share,
            "workload": workload,
            "real_prompts": bool(trace.prompts),
            "repeated_share": repeated_share(trace),
        }
        # Every request may take up to `timeout`; the job gives up by itself on a server that hangs.
        requests = (
            2 * len(trace) + (method.warmup_requests or 0) + (method.evict_tokens or 0) / trace.prompt_tokens.mean()
        )
        waits = (requests / (method.concurrency or 8) + 10) * method.timeout
        return JobSpec(
            "inference",
            args,
            (workload["seconds"] or 0) / method.speed + method.rest + min(waits, LONGEST_JOB) + 4000,
            inputs,
        )

    def read_round(self, method: InferenceMethod, evidence: Round) -> Findings:
        return _findings(method, [evidence])

    def read(self, method: InferenceMethod, rounds: Sequence[Round], context: Context) -> Findings:
        return _findings(method, rounds)

    def read_total(self, method: InferenceMethod, evidence: Mapping[str, Round]) -> Findings:
        return total_of(method, [RequestLog(each) for each in evidence.values()])

    def as_baseline(self, findings: Findings) -> Findings:
        return excusing_failures(findings)

    def identity(self, evidence: Round) -> dict[str, str]:
        facts = evidence.facts
        told = {
            "served model": facts.get("model"),
            "model server": facts.get("server_version"),
            "model server's driver": facts.get("driver"),
            "trace": evidence.record["args"]["workload"]["sha256"][:16],
        }
        return {name: value for name, value in told.items() if value}


def _findings(method: InferenceMethod, rounds: Sequence[Round]) -> Findings:
    return findings_of(method, [RequestLog(each) for each in rounds])


def _api_key(method: InferenceMethod) -> str:
    key = os.environ.get(method.api_key_env, "").strip() if method.api_key_env else ""
    if method.api_key_env and not re.fullmatch(r"[!-~]+", key):
        fault = "holds characters that no API key has" if key else "is not set"
        raise BadKey("api_key_env", f"the environment variable {method.api_key_env} {fault}; export the key in it")
    return key


def _expected_seconds(method: InferenceMethod, context: Context) -> float:
    requests, span = method.requests or 0, 0.0
    prompts, replies = (requests * (tokens or 0) for tokens in (method.prompt_tokens, method.output_tokens))
    if method.trace:
        try:
            trace = workload_of(method, context.folder)
        except BadKey:  # `check` reports it
            return 0.0
        prompts, replies, span = (
            int(trace.prompt_tokens.sum()),
            int(trace.output_tokens.sum()),
            trace.summary()["seconds"],
        )
    preparing = (prompts * method.primed_share + (method.evict_tokens or 0)) / PROMPT_TOKENS_A_SECOND + method.rest
    if not method.concurrency:
        return preparing + span / method.speed
    return preparing + prompts / PROMPT_TOKENS_A_SECOND + replies * SECONDS_A_TOKEN / method.concurrency


MEASURE = Inference()
