"""Write a folder's byte-level tokenizer.json as a GGUF with no weights, for benchmark.py: FOLDER PRE TARGET."""

import json
import sys
from pathlib import Path

import gguf

folder, pre_tokenizer, target = sys.argv[1:]
tokenizer = json.loads(Path(folder, "tokenizer.json").read_bytes())
config = json.loads(Path(folder, "config.json").read_bytes())
added = {token["content"]: token for token in tokenizer["added_tokens"]}
ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
tokens = sorted(ids, key=ids.get)


def type_of(token):
    if token not in added:
        return gguf.TokenType.NORMAL
    return gguf.TokenType.CONTROL if added[token]["special"] else gguf.TokenType.USER_DEFINED


writer = gguf.GGUFWriter(target, config["model_type"])
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre(pre_tokenizer)
writer.add_token_list(tokens)
writer.add_token_types([type_of(token) for token in tokens])
writer.add_token_merges(
    [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
)
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(Path(folder, "chat_template.jinja").read_text(encoding="utf-8"))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.close()
