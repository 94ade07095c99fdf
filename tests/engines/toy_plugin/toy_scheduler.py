"""Its scheduler, which misbehaves for requests of certain names."""

import toy_device
from toy_platform import ToyPlatform
from vllm.v1.core.sched.scheduler import Scheduler


def register():
    ToyPlatform.scheduler = "toy_scheduler.ToyScheduler"


class ToyScheduler(Scheduler):
    def add_request(self, request):
        if request.request_id == "asks-the-device":
            toy_device.free_memory()
        if request.request_id != "lost":
            super().add_request(request)
