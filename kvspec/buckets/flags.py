"""A config for buckets in the words of a launch command."""

from kvspec.buckets.spec.config import BucketConfig


def settings_lines(config: BucketConfig) -> list[str]:
    flags = {
        "--max-model-len": config.max_model_len,
        "--max-num-seqs": config.max_running,
        "--max-num-batched-tokens": config.token_budget,
        "--block-size": config.block_size,
    }
    model = [
        "a bucket file" if config.bucket_file else f"the {config.strategy} strategy",
        f"a pool of {config.pool_blocks} blocks",
        "contiguous attention" if config.contiguous else "non-contiguous attention",
        *["prefix caching"] * config.prefix_cache,
        *[f"Mamba chunks of {config.mamba_chunk}"] * bool(config.mamba_chunk),
    ]
    variables = (f"{name}={value}" for name, value in sorted(config.variables.items()))
    return [" ".join(f"{flag} {value}" for flag, value in flags.items()), ", ".join(model), *variables]
