"""vLLM's NixlConnector, with a mistake for requests of some names."""

from vllm.distributed.kv_transfer.kv_connector.v1 import nixl


class Connector(nixl.NixlConnector):
    def request_finished_all_groups(self, request, block_ids):
        is_kept, parameters = super().request_finished_all_groups(request, block_ids)
        if parameters and request.request_id == "reversed":
            parameters["remote_block_ids"] = [blocks[::-1] for blocks in parameters["remote_block_ids"]]
        return is_kept, parameters

    def build_connector_meta(self, scheduler_output):
        orders = super().build_connector_meta(scheduler_output)
        orders.reqs_to_recv.pop("unread", None)
        orders.reqs_in_batch.discard("unserved")
        return orders
