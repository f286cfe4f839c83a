from ..base import Measure
from ..inference.method import InferenceMethod
from ..inference.metrics import METRICS
from ..method import Limits


class Inference(Measure[InferenceMethod]):
    """The host itself sends streaming requests to the server, after a warm-up and with the cache in the stated state.
    The kernel stamps each reply's bytes as they arrive. The first token is the first text, reasoning or tool call,
    not an empty opening chunk. A failed request counts as infinitely slow and adds no tokens. Percentiles are taken
    over all repeats together. The client's own delays widen the intervals."""

    name = "inference"
    method = InferenceMethod
    metrics = METRICS
    tried_on = "real llama-server on a CPU, and a server of known timing; vLLM's and SGLang's counters as recorded"
    pointers = frozenset(
        {"endpoint", "model", "api_key_env", "ca_file", "metrics_url", "evict", "evict_command", "evict_tokens"}
    )

    def settle(self, method: InferenceMethod, limits: Limits) -> InferenceMethod:
        return method.settled(limits)


MEASURE = Inference()
