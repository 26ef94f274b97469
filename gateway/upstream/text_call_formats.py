"""How each family of models writes a tool call as text, as vLLM's and llama.cpp's parsers know it.

A template is a list of parts with spaces between them. In a reply, any blanks or none may stand there. A part
is literal text, which is optional if it ends in `?`, or one of these:

    $name        the tool's name, perhaps in quotes or after `functions.`
    $arguments   an object, in JSON or in Python's or Gemma's notation
    $parameters  any number of the `parameter` template, which has `$key`, `$value` and perhaps `$type`
    $json        whole calls as JSON: an object with a name and arguments, or a list of them
    $python      whole calls as Python: `name(key=value)`, or a list of them
    $id          a word or number, which is ignored
    $text        anything up to the next part, which is ignored
"""

from dataclasses import dataclass
from enum import IntEnum


class Place(IntEnum):
    """Where in a reply some text begins. The higher the place, the less likely it is to be a quotation."""

    CODE = 0
    MID_SENTENCE = 1
    SENTENCE = 2
    LINE = 3
    REPLY = 4


@dataclass(frozen=True, eq=False)  # each round looks its grammar up by these, so their hash must be cheap
class TextCallFormat:
    family: str
    wrapper: str
    """The markers that may come before and after calls, on either side of `…`.

    Each is optional, since servers strip special tokens and stop words. Without any, the call stands alone.
    """
    call: str
    parameter: str = ""
    place: Place = Place.MID_SENTENCE
    """The lowest place at which it may begin. Only special tokens are safe in the middle of a sentence."""


END_OF_TURN = (
    *("<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|eom|>"),
    *("</s>", "<eos>", "<|end|>", "<end_of_turn>", "<turn|>", "<|observation|>", "<｜end▁of▁sentence｜>"),
    *("<|END_OF_TURN_TOKEN|>", "<seed:eos>", "[e~[", "<|eos|>", "<|return|>", "</longcat_s>", "<SPECIAL_12>"),
    *("<|assistant_end|>", "<|role_end|>", "<|endofturn|>"),
)

_TOOL_CALL = "<tool_call> … </tool_call>"
_DEEPSEEK = "<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> … <｜tool▁call▁end｜> <｜tool▁calls▁end｜>"
_FUNCTION = "<function= $name > $parameters </function>"
_FUNCTION_PARAMETER = "<parameter= $key > $value </parameter>?"
_HARMONY = "<|end|> <|start|>assistant <|channel|>commentary <|channel|>analysis … <|call|>"
_RECIPIENT = "to= $name <|channel|>? commentary? analysis? <|constrain|>? json? code? <|message|>? $arguments"
_MINIMAX = "]<]minimax[>["


def _invoke(prefix: str = "") -> tuple[str, str]:
    """Return the call and parameter templates of `<invoke>` XML, whose tags each family gives a prefix."""
    return (
        f"<{prefix}invoke name= $name > $parameters </{prefix}invoke>",
        f"<{prefix}parameter name= $key $type > $value </{prefix}parameter>",
    )


def _key_and_value(prefix: str = "", suffix: str = "") -> tuple[str, str]:
    """Return the call and parameter templates of GLM's XML, whose tags other families have renamed."""
    key, kind, value = (f"{prefix}arg_{part}{suffix}>" for part in ("key", "type", "value"))
    return (
        f"$name <tool_sep{suffix}>? $parameters </{prefix}tool_call{suffix}>",
        f"<{key} $key </{key} <{kind}? $type </{kind}? <{value} $value </{value}",
    )


TEXT_CALL_FORMATS = (
    # Hermes's form is also that of Qwen, Ernie, Granite 4, SmolLM and many fine-tunes.
    TextCallFormat("hermes", _TOOL_CALL, "$json", place=Place.SENTENCE),
    TextCallFormat("qwen2.5-coder", "<tools> … </tools>", "$json", place=Place.SENTENCE),
    # Also Qwen 3.5, Step 3.5, Nemotron 3 and MiMo.
    TextCallFormat("qwen3-coder", _TOOL_CALL, _FUNCTION, _FUNCTION_PARAMETER, Place.SENTENCE),
    TextCallFormat("seed-oss", "<seed:tool_call> … </seed:tool_call>", _FUNCTION, _FUNCTION_PARAMETER),
    # Also Ling and Laguna.
    TextCallFormat("glm", _TOOL_CALL, *_key_and_value(), Place.SENTENCE),
    TextCallFormat("mistral", "[TOOL_CALLS] …", "$json"),
    TextCallFormat("mistral", "[TOOL_CALLS] …", "$name [CALL_ID]? $id [ARGS]? $arguments"),
    TextCallFormat("llama3", "<|python_tag|> … ;", "$json"),
    TextCallFormat("llama3", "<|python_tag|> …", "$python"),
    TextCallFormat("llama4", "<|python_start|> … <|python_end|>", "$python"),
    TextCallFormat("functionary", "", "<function= $name > $arguments </function>", place=Place.SENTENCE),
    TextCallFormat("functionary", "", ">>> $name $arguments", place=Place.SENTENCE),
    TextCallFormat("deepseek-v3", _DEEPSEEK, "function <｜tool▁sep｜> $name ```json? $arguments ```?"),
    TextCallFormat("deepseek-v3.1", _DEEPSEEK, "$name <｜tool▁sep｜> $arguments"),
    TextCallFormat(
        "deepseek-v3.2", "<｜DSML｜function_calls> … </｜DSML｜function_calls>", *_invoke("｜DSML｜")
    ),
    TextCallFormat("deepseek-v4", "<｜DSML｜tool_calls> … </｜DSML｜tool_calls>", *_invoke("｜DSML｜")),
    TextCallFormat(
        "kimi-k2",
        "<|tool_calls_section_begin|> <|tool_call_begin|> … <|tool_call_end|> <|tool_calls_section_end|>",
        "$name : $id <|tool_call_argument_begin|> $arguments",
    ),
    TextCallFormat(
        "kimi-k3",
        "<|open|>response<|sep|> <|close|>response<|sep|> <|open|>tools<|sep|>"
        " … <|close|>tools<|sep|> <|close|>message<|sep|>",
        "<|open|>call tool= $name $text <|sep|> $parameters <|close|>call<|sep|>",
        "<|open|>argument key= $key $type <|sep|> $value <|close|>argument<|sep|>",
    ),
    TextCallFormat("gemma4", "<|tool_call> … <tool_call|> <|tool_response>", "call: $name $arguments"),
    TextCallFormat(
        "functiongemma",
        "<start_function_call> … <end_function_call> <start_function_response>",
        "call: $name $arguments",
    ),
    TextCallFormat("granite", "<|tool_call|> …", "$json"),
    TextCallFormat("granite", "<function_call> … </function_call>", "$json", place=Place.SENTENCE),
    TextCallFormat("phi4-mini", "<|tool_call|> … <|/tool_call|>", "$json"),
    # Also Phi-4-mini, with vLLM's template.
    TextCallFormat("firefunction", "", "functools $json", place=Place.SENTENCE),
    TextCallFormat("internlm", "<|action_start|> <|plugin|> … <|action_end|>", "$json"),
    # Also Hunyuan A13B, MiniMax M1 and Apriel.
    TextCallFormat("jamba", "<answer> <tool_calls> … </tool_calls> </answer>", "$json", place=Place.SENTENCE),
    TextCallFormat("command-r", "", "Action: ```json $json ```", place=Place.LINE),
    TextCallFormat("command-a", "<|START_ACTION|> … <|END_ACTION|>", "$json"),
    TextCallFormat("command-a", "", "<|START_THINKING|> $text <|END_THINKING|>"),
    TextCallFormat(
        "command-xml",
        "<cofl:tool_calls> … </cofl:tool_calls>",
        '<cofl:tool_call id=" $id " name= $name > $parameters </cofl:tool_call>',
        "<cofl:value name=? $key $type > $value </cofl:value>",
    ),
    TextCallFormat("harmony", _HARMONY, _RECIPIENT),
    TextCallFormat("harmony", "", "<|channel|> analysis? commentary? <|message|> $text <|end|>"),
    TextCallFormat("muse", "<|start|>assistant …", "to= $name <|message|>"),
    TextCallFormat("muse", "", "to= $name <|message|>", place=Place.REPLY),
    TextCallFormat("muse", "<atem:function_calls> … </atem:function_calls>", *_invoke("atem:")),
    TextCallFormat("minimax-m2", "<minimax:tool_call> … </minimax:tool_call>", *_invoke()),
    TextCallFormat(
        "minimax-m3",
        f"{_MINIMAX}<tool_call> … {_MINIMAX}</tool_call>",
        f"{_MINIMAX}<invoke name= $name > $parameters {_MINIMAX}</invoke>",
        f"{_MINIMAX}< $key > $value {_MINIMAX}</ $id >",
    ),
    TextCallFormat(
        "step3",
        "<｜tool_calls_begin｜> <｜tool_call_begin｜>function<｜tool_sep｜> <｜tool_call_begin｜>"
        " … <｜tool_call_end｜> <｜tool_calls_end｜>",
        *_invoke("steptml:"),
    ),
    TextCallFormat(
        "hunyuan-v3", "<tool_calls> <tool_call> … </tool_calls>", *_key_and_value(), Place.SENTENCE
    ),
    TextCallFormat(
        "hunyuan-v3",
        "<tool_calls:opensource> <tool_call:opensource> … </tool_calls:opensource>",
        *_key_and_value(suffix=":opensource"),
    ),
    TextCallFormat(
        "k2-horizon", "<ifm|tool_calls> <ifm|tool_call> … </ifm|tool_calls>", *_key_and_value("ifm|")
    ),
    TextCallFormat("longcat", "<longcat_tool_call> … </longcat_tool_call>", "$json"),
    TextCallFormat("longcat", "<longcat_tool_call> …", *_key_and_value("longcat_")),
    TextCallFormat("olmo3", "<function_calls> … </function_calls>", "$python", place=Place.SENTENCE),
    TextCallFormat("lfm2", "<|tool_call_start|> … <|tool_call_end|>", "$python"),
    TextCallFormat("apertus", "<|tools_prefix|> … <|tools_suffix|>", "$json"),
    TextCallFormat("nemotron", "<TOOLCALL> … </TOOLCALL>", "$json"),
    TextCallFormat("gigachat3", "<|message_sep|> …", "function call<|role_sep|> $json"),
    TextCallFormat("gigachat3", "<|function_call|> …", "$json"),
    TextCallFormat("dots", "<dots_function_call> … </dots_function_call>", *_invoke()),
    TextCallFormat(
        "minicpm5",
        "",
        "<function name= $name > $parameters </function>",
        "<param name= $key > $value </param>",
        Place.SENTENCE,
    ),
    TextCallFormat(
        "solar-open",
        "<|end|> <|begin|>assistant <|tool_calls|> … <|calls|>",
        "<|tool_call:begin|> $id <|tool_call:name|> $name <|tool_call:args|> $arguments <|tool_call:end|>",
    ),
    TextCallFormat(
        "solar-open2",
        "",
        "<|tool_call:start|> $name $parameters <|tool_call:end|>",
        "<|tool_arg:start|> $key <|tool_arg:value|> $value <|tool_arg:end|>",
    ),
    TextCallFormat(
        "inkling",
        "<|end_message|> <|message_model|> … <|content_model_end_sampling|>",
        "$name <|content_invoke_tool_json|> $json",
    ),
    TextCallFormat("inkling", "", "$name <|content_invoke_tool_json|> $json", place=Place.REPLY),
    TextCallFormat(
        "plamo3",
        "<|plamo:begin_tool_requests:plamo|> <|plamo:begin_tool_request:plamo|>"
        " … <|plamo:end_tool_arguments:plamo|> <|plamo:end_tool_request:plamo|>"
        " <|plamo:end_tool_requests:plamo|>",
        "<|plamo:begin_tool_name:plamo|> $name <|plamo:end_tool_name:plamo|>"
        " <|plamo:begin_tool_arguments:plamo|> <|plamo:constrain|>json? <|plamo:msg|> $arguments",
    ),
    TextCallFormat("hyperclova-x", "<|im_end|> <|im_start|>assistant …", "-> tool/function_call $json"),
    # Llama 3 and xLAM write bare JSON. The rest is what remains once a server has stripped special tokens.
    TextCallFormat("bare", "", "$json ;?", place=Place.LINE),
    TextCallFormat("bare", "", "$python", place=Place.LINE),
    TextCallFormat("bare", "", "call: $name $arguments", place=Place.LINE),
    TextCallFormat("bare", "", "$name :? $id $arguments", place=Place.LINE),
    TextCallFormat("bare", "", _RECIPIENT, place=Place.LINE),
    TextCallFormat("bare", "", f"assistantcommentary {_RECIPIENT}", place=Place.SENTENCE),
    TextCallFormat("fenced", "", "``` json? $json ```", place=Place.REPLY),
    TextCallFormat("fenced", "", "```tool_code $python ```", place=Place.REPLY),
)
