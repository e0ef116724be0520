"""Convert SmolLM2's files to a GGUF with 8-bit weights: `python tests/smollm2_gguf.py FOLDER OUT.gguf`."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def convert(folder, path):
    config, tokenizer, tokenizer_config = (json.loads((folder / name).read_bytes()) for name in FILES[:3])
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("SmolLM2-135M-Instruct")
    add_architecture(writer, config)
    add_vocabulary(writer, config, tokenizer)
    writer.add_chat_template(tokenizer_config["chat_template"])
    add_weights(writer, config, folder / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_architecture(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer, config, tokenizer):
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    added = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_weights(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in sorted(safetensors.deserialize(path.read_bytes())):
        stored = np.frombuffer(tensor["data"], np.uint8)
        values = gguf.dequantize(stored, gguf.GGMLQuantizationType.BF16).reshape(tensor["shape"])
        if name.endswith("q_proj.weight"):
            values = with_halves_interleaved(values, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            values = with_halves_interleaved(values, config["num_key_value_heads"])
        name_in_gguf = names.get_name(name, try_suffixes=[".weight"])
        if values.ndim == 1:
            writer.add_tensor(name_in_gguf, values)
        else:
            writer.add_tensor(name_in_gguf, gguf.quantize(values, Q8_0), raw_dtype=Q8_0)


def with_halves_interleaved(rows, heads):
    """transformers rotates a head's row i with row i + half, and llama.cpp rotates it with its neighbour."""
    halves = rows.reshape(heads, 2, -1, rows.shape[1])
    return halves.swapaxes(1, 2).reshape(rows.shape)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
