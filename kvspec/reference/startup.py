"""What the reference makes of a config."""

from kvspec.reference.media import encoder_room
from kvspec.reference.pool import NULL_BLOCK
from kvspec.reference.rules import Rules
from kvspec.spec.config import Config
from kvspec.spec.errors import Refused, Unsupported
from kvspec.spec.layout import EncoderLayout, GroupLayout, Layout


def accepted_layout(config: Config, rules: Rules) -> Layout:
    if config.engine_args:
        raise Unsupported("the reference takes no engine_args")
    if config.encoder == "cross" and (config.prefix_cache or config.connector != "none"):
        raise Unsupported("cross-attention blocks are neither cached nor transferred")
    if reason := rules.lacking(config):
        raise Unsupported(reason)
    layout = rules.adjust(config, layout_of(config))
    if reason := rules.limits_refusal(layout):
        raise Refused(reason)
    pool, needed = rules.pool_to_check(config, layout), rules.least_pool(layout)
    if pool < needed:
        raise Refused(f"one request can need a pool of {needed} blocks, but there are {pool}")
    return layout


def layout_of(config: Config) -> Layout:
    drafter = next((i for i, group in enumerate(config.groups) if group.kind != "mamba"), None)
    state_distance = config.block_size if config.prefix_cache else config.max_model_len
    has_states = any(group.kind == "mamba" for group in config.groups)
    cross = [GroupLayout("cross", config.block_size, config.media_size)] if config.encoder == "cross" else []
    groups = tuple(
        GroupLayout(
            group.kind,
            state_distance if group.kind == "mamba" else config.block_size,
            group.span,
            has_drafter=index == drafter and config.lookahead > 0,
            needs_zeroing=has_states and group.kind != "mamba",
        )
        for index, group in enumerate(config.groups)
    )
    return Layout(
        groups=(*groups, *cross),
        block_size=config.block_size,
        pool_blocks=config.pool,
        reserved=(NULL_BLOCK,),
        max_model_len=config.max_model_len,
        token_budget=config.token_budget,
        max_running=config.max_running,
        long_prefill_threshold=config.long_prefill_threshold,
        chunked_prefill=config.chunked_prefill,
        whole_prompts=not config.chunked_prefill,
        prefix_cache=config.prefix_cache,
        steps_in_flight=max(config.pipeline_stages, 2 if config.async_steps else 1),
        drafter=config.drafter,
        drafts=config.drafts,
        lookahead=config.lookahead,
        draft_slots=config.draft_slots,
        policy="priority" if config.priority else "fcfs",
        watermark=config.pool * config.watermark_percent // 100,
        connector=config.connector,
        load_failure=config.load_failure,
        encoder=_encoder(config) if config.media_size else None,
        max_adapters=config.max_adapters,
        pooling=config.pooling,
        pipeline_stages=config.pipeline_stages,
    )


def _encoder(config: Config) -> EncoderLayout:
    room, cross = encoder_room(config.token_budget, config.media_size), config.encoder == "cross"
    return EncoderLayout(cross, config.media_size, room, room, config.whole_media, keeps_outputs=not cross)
