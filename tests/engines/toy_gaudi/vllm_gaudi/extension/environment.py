def set_vllm_config(config):
    assert config.model_config.model_type
