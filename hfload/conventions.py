"""Vendors' conventions: what some models expect or write, and their files do not state.

No code chooses by a model's name. A convention applies to any template whose sample renders call for it, and each
entry names a model that needs it.
"""

# --- Call ids ---

# Kimi K2 prints a call's id and never its name, so the name goes inside the id: functions.get_weather:0.
NAMED_CALL_ID_PREFIX = "functions."
NAMED_CALL_ID_SEPARATOR = ":"

# Mistral's templates reject an id of any other length.
STRICT_CALL_ID_LENGTH = 9

# --- Reasoning ---

# The keys under which templates read a message's reasoning. Command R7B reads tool_plan.
REASONING_KEYS = ("reasoning_content", "reasoning", "thought", "tool_plan")

# A tag whose name holds one of these words encloses reasoning: Qwen3's <think>, Seed's <seed:think>.
REASONING_TAG_WORDS = ("think", "thought", "reason")

# Magistral encloses reasoning in [THINK] and [/THINK].
BRACKETED_REASONING_TAG = "THINK"

# A model with both of these in its vocabulary may reason, though its template never prints them.
USUAL_REASONING_TAGS = ("<think>", "</think>")

# --- Markers ---

# A pattern for text that may be a marker, whether or not it is one token: <tool_call>, [/INST], EXAONE's [|user|].
TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]|\[\|\w+\|\]"

# A pattern for text that is surely meant as one token: <|im_start|>, <start_of_turn>, </s>. Llama 2's [INST] is not.
MEANT_AS_TOKEN = r"<[|｜][^<>\s]+>|<[^<>\s]+[|｜]>|<(?:start|end|begin)_of_\w+>|</?s>|<[be]os>"

# Zephyr, TinyLlama and Tulu were trained with these as plain text.
PLAIN_ROLE_MARKERS = ("<|system|>", "<|user|>", "<|assistant|>")

# The characters that open a marker: <think>, [THINK], and Kimi VL's ◁think▷.
MARKER_OPENERS = "<[◁"

# A token that starts so is a switch in the user's text, such as GLM's /nothink. It frames no turn.
SWITCH_PREFIX = "/"

# A tag whose name holds one of these frames calls, though the template may never print it: Phi-4-mini's
# <|tool_call|>, LFM2's <|tool_call_start|>.
CALL_TOKEN_WORDS = ("tool_call", "function_call")

# gpt-oss writes this before a call's content type, as in <|constrain|>json, though its template does not.
CONTENT_TYPE_TOKEN = "<|constrain|>"
CONTENT_TYPES = ("json", "code")  # which it also writes without that token

# Llama 3 may write this before a call that nothing else announces, though its template does not.
BARE_CALL_TOKEN = "<|python_tag|>"

# --- Arguments ---

# The keys under which a call in JSON has its arguments: Qwen2.5's and Llama 3.1's.
ARGUMENTS_KEYS = ("arguments", "parameters")

# Words that stand between a tool's name and its arguments in some model's calls, and so are no prose: DeepSeek-V3's
# ```json, Qwen3-Coder's <parameter=, and the "Action Input:" of prompts for ReAct.
CALL_WORDS = (*ARGUMENTS_KEYS, "args", "json", "parameter", "name", "action", "input", "action_input")

# MiniMax M3 writes a list as a row of elements with this name: <item>a</item><item>b</item>.
LIST_ITEM_ELEMENT = "item"

# --- Switching reasoning ---

# A variable whose name holds one of these may switch reasoning: Qwen3's enable_thinking, Command A's reasoning.
THINKING_WORDS = ("think", "reason")

# This one is a switch even where it changes only the history.
USUAL_THINKING_SWITCH = "enable_thinking"

# A switch whose name has one of these words is on when it is False: no_think.
NEGATIONS = ("no", "non", "skip", "disable")

# The words for on and off, where a switch takes text: DeepSeek V3.2's own encoder has "thinking" and "chat".
SWITCH_SETTINGS = (("enabled", "disabled"), ("on", "off"), ("thinking", "chat"))

# A variable whose name holds one of these says how hard to think: gpt-oss's reasoning_effort.
EFFORT_WORDS = ("effort", "reasoning_strength", "reasoning_level", "thinking_level")

# One whose name holds this is a number of tokens, and 0 turns reasoning off: Seed-OSS's thinking_budget.
BUDGET_WORD = "budget"

# Efforts that mean no reasoning at all, where a template names them. Solar Open has "minimal".
NO_EFFORT = ("none", "no_think", "off", "minimal")

# Servers send these to every model, so one that a template does not read is no misspelling.
COMMON_VARIABLES = ("enable_thinking", "thinking", "reasoning_effort", "preserve_thinking", "clear_thinking")

# --- Images ---

# What a processor writes for one image. The key is the name of its class less "Processor", or else the model's type, in
# lower case and without underscores. {start} and {end} are the tokens that the model's files name. A processor that is
# not here may lay out rows or tiles, or add tokens that no file names, so a count of tokens is not enough for it.
REPEATED_IMAGE_TOKEN = "{tokens}"
_ONLY_REPEAT = """
    aria coherecompass cosmos3edge deepseekvl deepseekvlhybrid dots3note ernie45vlmoe exaone45 glm4v glm4vmoe glm46v
    glm5next granite4vision hunyuanvl hyv4vl hyperclovaxvisionv2 inkling inkling2 kimik25 lfm3vl llava llavanext
    llavanextvideo llavaonevision paddleocrvl perceptionlm phi4multimodal qwen2vl qwen25vl qwen25omni qwen3vl qwen3vlmoe
    qwen3omnimoe qwen35 qwen35moe videollama3 videollava
"""
IMAGE_LAYOUTS = {
    **dict.fromkeys(_ONLY_REPEAT.split(), REPEATED_IMAGE_TOKEN),
    **dict.fromkeys(("gemma3", "gemma3n"), "\n\n{start}{tokens}{end}\n\n"),
    **dict.fromkeys(("gemma4", "gemma4unified", "internvl", "internvlchat", "qianfanocr"), "{start}{tokens}{end}"),
    "museglimmer": "<|image_start|>{tokens}<|image_end|>",
}

# With these, every image has the number of tokens that the processor's settings state.
FIXED_SIZE_IMAGE_LAYOUTS = (IMAGE_LAYOUTS["gemma3"],)
