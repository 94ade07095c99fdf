"""vLLM's OffloadingConnector, with a mistake for requests of one name."""

from vllm.distributed.kv_transfer.kv_connector.v1 import offloading_connector


class OffloadingConnector(offloading_connector.OffloadingConnector):
    def build_connector_meta(self, scheduler_output):
        orders = super().build_connector_meta(scheduler_output)
        for job in orders.store_jobs.values():
            if job.req_id == "stored-backwards":
                job.src_spec.block_ids = job.src_spec.block_ids[::-1]
        return orders
