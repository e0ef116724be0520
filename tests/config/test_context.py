import pytest
from support import write

import hfload

LENGTH = "max_position_embeddings"
ORIGINAL = "original_max_position_embeddings"


@pytest.mark.parametrize(
    ("config", "length"),
    [
        ({}, None),
        ({LENGTH: 4096}, 4096),
        ({"n_positions": 1024, "n_ctx": 512}, 1024),
        ({"seq_length": 8192}, 8192),
        ({"max_seq_length": 2048}, 2048),
        ({LENGTH: 8192, "model_max_length": 131072}, 131072),
        ({"max_source_positions": 1500, "max_target_positions": 448}, 448),
        ({LENGTH: 514, "model_type": "roberta"}, 512),
        ({LENGTH: -1}, None),
        ({LENGTH: "long", "rope_scaling": 3}, None),
        ({LENGTH: 77, "text_config": {LENGTH: 8192}, "vision_config": {LENGTH: 9}}, 8192),
        ({"thinker_config": {"text_config": {LENGTH: 32768}}}, 32768),
        ({LENGTH: 32768, "text_config": {}}, 32768),
        ({LENGTH: 32768, "rope_scaling": {"type": "yarn", "factor": 4.0, ORIGINAL: 32768}}, 131072),
        ({LENGTH: 131072, "rope_parameters": {"rope_type": "yarn", "factor": 32.0, ORIGINAL: 4096}}, 131072),
        ({LENGTH: 4096, "rope_scaling": {"type": "linear", "factor": 4}}, 16384),
        ({LENGTH: 4096, "rope_scaling": {"type": "dynamic", "factor": None}}, 4096),
        ({LENGTH: 131072, "rope_scaling": {"rope_type": "llama3", "factor": 32.0, ORIGINAL: 8192}}, 131072),
        ({LENGTH: 131072, ORIGINAL: 4096, "rope_scaling": {"type": "longrope"}}, 131072),
        ({LENGTH: 131072, "model_type": "gemma3_text", "rope_scaling": {"rope_type": "linear", "factor": 8}}, 131072),
    ],
)
def test_context_length(tmp_path, config, length):
    write(tmp_path, {"config.json": config, "tokenizer_config.json": {"model_max_length": 99}})
    assert hfload.read_config(tmp_path).context_length == length


def test_params_json_stands_in_for_config_json(tmp_path):
    write(tmp_path, {"tokenizer_config.json": {}, "params.json": {"dim": 4096, "max_seq_len": 32768}})
    assert hfload.read_config(tmp_path).context_length == 32768
    assert hfload.read_config(write(tmp_path, {"config.json": {LENGTH: 8192}})).context_length == 8192
