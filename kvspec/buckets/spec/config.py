"""The settings that decide an engine's buckets."""

from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from kvspec.buckets.spec.listing import parse_listing
from kvspec.buckets.spec.ranges import Dimension, Range
from kvspec.buckets.spec.shapes import Blocks, Sequences, Tokens
from kvspec.spec.arithmetic import blocks_for
from kvspec.spec.config import MAX_BLOCKS, MAX_LENGTH
from kvspec.spec.errors import require_range

Strategy = Literal["exponential", "linear", "padding-aware"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
BUCKET_FEATURES = (*STRATEGIES, "bucket-file", "variables", "contiguous", "prefix-cache", "mamba", "prompt-batches")

MAX_SEQUENCES: Sequences = 4096
PROMPTS_VARIABLE = "VLLM_PROMPT_BS_BUCKET_MAX"
_PARTS = {"MIN": "minimum", "STEP": "step", "MAX": "maximum", "PAD_MAX": "pad_max", "PAD_PERCENT": "pad_percent"}
_OLD_QUERY = "PROMPT_SEQ"
VARIABLES = tuple(f"VLLM_{name}_BUCKET_{part}" for name in (*get_args(Dimension), _OLD_QUERY) for part in _PARTS)


def require_variable(name: str, value: int) -> None:
    if name not in VARIABLES:
        raise ValueError(f"{name} is no bucket variable")
    may_be_zero = "_PAD_" in name or ("_CTX_" in name and not name.endswith("STEP"))
    require_range(name, value, 0 if may_be_zero else 1, 50 if name.endswith("PERCENT") else 2**31)


@dataclass(frozen=True)
class BucketConfig:
    """Chunked prefill is always on. The defaults are roomy, and shrinking moves toward them."""

    strategy: Strategy = "exponential"
    block_size: Tokens = 128
    max_model_len: Tokens = 2048
    token_budget: Tokens = 512
    max_running: Sequences = 8
    pool_blocks: Blocks = 1024
    """The null block included."""
    prefix_cache: bool = False
    contiguous: bool = False
    """Attention reads one slice of the pool, in place of gathering each request's blocks."""
    mamba_chunk: Tokens = 0
    """0 for a model without Mamba layers."""
    variables: dict[str, int] = field(default_factory=dict)
    bucket_file: str = ""
    """The text of a list of buckets, which takes the strategy's place."""

    def __post_init__(self) -> None:
        require_range("block_size", self.block_size, 2, MAX_LENGTH)
        require_range("max_model_len", self.max_model_len, 4, MAX_LENGTH)
        require_range("max_running", self.max_running, 1, MAX_SEQUENCES)
        require_range("token_budget", self.token_budget, self.max_running, MAX_LENGTH)
        # An engine does not start with a pool that cannot hold one request.
        require_range("pool_blocks", self.pool_blocks, self.blocks_per_request + 1, MAX_BLOCKS)
        require_range("mamba_chunk", self.mamba_chunk, 0, self.token_budget)
        if self.contiguous and self.prefix_cache:
            raise ValueError("contiguous attention rules out prefix caching")
        for name, value in self.variables.items():
            require_variable(name, value)
        parse_listing(self.bucket_file)

    @property
    def blocks_per_request(self) -> Blocks:
        return blocks_for(self.max_model_len, self.block_size)

    @property
    def max_prompts(self) -> Sequences:
        """In one batch. The model runner reads this variable under every strategy."""
        return self.variables.get(PROMPTS_VARIABLE, 1)

    def range_for(self, dimension: Dimension, default: Range) -> Range:
        """The default, with whatever parts of it the variables set."""
        names = (_OLD_QUERY, dimension) if dimension == "PROMPT_QUERY" else (dimension,)
        keys = [(f"VLLM_{name}_BUCKET_{part}", attribute) for name in names for part, attribute in _PARTS.items()]
        return replace(default, **{attribute: self.variables[key] for key, attribute in keys if key in self.variables})

    @property
    def features(self) -> frozenset[str]:
        switches = {
            "bucket-file" if self.bucket_file else self.strategy: True,
            "variables": self.variables.keys() - {PROMPTS_VARIABLE},
            "contiguous": self.contiguous,
            "prefix-cache": self.prefix_cache,
            "mamba": self.mamba_chunk,
            "prompt-batches": self.max_prompts > 1,
        }
        return frozenset(name for name, on in switches.items() if on)

    @property
    def situations(self) -> frozenset[str]:
        """The ways in which the sizes can be awkward. They tell findings of one key apart."""
        switches = {
            "ragged-length": self.max_model_len % self.block_size,
            "ragged-budget": self.token_budget % self.block_size,
            "odd-seats": self.max_running.bit_count() > 1,
            "long-context": self.max_model_len >= 8192,
            "budget-past-length": self.token_budget > self.max_model_len,
            "tight-pool": self.pool_blocks <= self.max_running * self.blocks_per_request,
        }
        return frozenset(name for name, on in switches.items() if on)
