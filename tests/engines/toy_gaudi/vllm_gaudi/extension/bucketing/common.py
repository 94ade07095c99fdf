"""Each bucket tells the test what the adapter passed. Some model lengths make it misbehave."""

import os


class LinearBucketingStrategy:
    def get_prompt_cfgs(self, block_size, max_num_batched_tokens):
        return (1, 1, 1), (block_size, block_size, max_num_batched_tokens, 0, 25), (0, 1, 0)

    def get_decode_cfgs(self, max_blocks):
        return (1, 1, 1), (1, 1, 1), (1, 1, max_blocks)

    def get_range(self, settings):
        return range(settings[0], settings[2] + 1, settings[1])


class HPUBucketingManager:
    def get_bucketing_strategy(self):
        return LinearBucketingStrategy()

    def initialize(self, max_model_len, max_num_seqs):
        self.length, self.seats = max_model_len, max_num_seqs
        if max_model_len == 101:
            raise ValueError("not this length")

    def generate_prompt_buckets(self):
        assert self.length != 102, "a fault of the plugin"
        if self.length == 103:
            os._exit(7)
        if self.length == 104:
            import habana_frameworks  # noqa: F401
        self.prompt_buckets = [(1, int(os.environ.get("VLLM_PROMPT_QUERY_BUCKET_MIN", 128)), 0)]

    def generate_decode_buckets(self):
        self.decode_buckets = [(self.seats, 1, self.num_hpu_blocks + (os.environ["VLLM_CONTIGUOUS_PA"] == "true"))]

    def find_prompt_bucket(self, *shape):
        self.prompt_buckets.append(shape)
        return max(self.prompt_buckets)

    def find_decode_bucket(self, sequences, blocks):
        return self.decode_buckets[0]
