"""The platform of a plugin that kvspec knows nothing of."""

import os

import toy_device.runtime
from vllm.platforms.interface import Platform, PlatformEnum


class ToyPlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    scheduler = None

    @classmethod
    def check_and_update_config(cls, config):
        toy_device.runtime.start()
        if config.additional_config.get("custom_scheduler"):
            config.scheduler_config.scheduler_cls = cls.scheduler
        config.scheduler_config.max_num_seqs = int(os.environ["TOY_SEATS"])
