"""Tool lists, definitions and schemas."""

from orders import LIST, Json, call
from quirks.server import BOTH, HTTP, PYTHON, READ, WRITE, Exchange, encoded, notification, quirk, tool


@quirk(HTTP, steps=(LIST, WRITE, LIST | {"cursor": "ü 2"}, LIST | {"cursor": "3"}, READ))
def three_pages_and_one_is_empty(x: Exchange):
    if x.tools:
        pages = {None: (x.tools[:1], "ü 2"), "ü 2": ([], "3"), "3": (x.tools[1:], None)}
        x.result["tools"], cursor = pages[x.params.get("cursor")]
        x.result |= {"nextCursor": cursor} if cursor else {}


@quirk(HTTP, steps=(LIST, WRITE))
def empty_cursor_leads_to_a_second_page(x: Exchange):
    if x.tools:
        x.result |= {"tools": x.tools[1:]} if "cursor" in x.params else {"tools": x.tools[:1], "nextCursor": ""}


def ends_with_cursor(name: str, cursor: str | None, sdks: tuple[str, ...] = ("",)) -> None:
    @quirk(HTTP, name, sdks=sdks)
    def change(x: Exchange):
        if x.tools:
            x.result["nextCursor"] = cursor
        # A server would limit a client that asked this often.
        if x.visit.seen["tools/list"] > 200 and x.reply:
            x.fail(-32005, "Too many requests")


ends_with_cursor("cursor_never_advances", "same")
ends_with_cursor("cursor_is_always_empty", "")
ends_with_cursor("cursor_is_null", None, PYTHON)


@quirk(HTTP, steps=(READ, WRITE))
def called_before_any_list(x: Exchange):
    pass


@quirk(HTTP, words=("index is rebuilding",), steps=(LIST, READ, LIST, READ, WRITE))
def later_lists_fail(x: Exchange):
    if x.tools and x.visit.seen["tools/call"]:
        x.fail(-32603, "The index is rebuilding")


def grows(name: str, announced: bool) -> None:
    heard = [{"hear": "notifications/tools/list_changed"}] if announced else []

    @quirk(BOTH, name, steps=(LIST, WRITE, *heard, call("get_note"), LIST))
    def change(x: Exchange):
        if x.tools and x.visit.seen["tools/call"]:
            x.tools.append(tool("get_note", True))
        if announced and x.calls:
            x.emit(encoded(notification("tools/list_changed")))


grows("gains_a_tool", announced=True)
grows("gains_a_tool_and_does_not_say", announced=False)


@quirk(
    HTTP,
    steps=(LIST, call("get_deferred")),
    settings={"rules": [{"name": "deferred", "tools": ["get_deferred"], "action": "allow"}]},
)
def unlisted_tool_that_a_rule_allows(x: Exchange):
    pass


@quirk(HTTP, steps=(LIST, READ, LIST, WRITE, READ))
def definitions_vary_with_each_list(x: Exchange):
    for it in x.tools:
        it["description"] += f" Today is {'Monday' if x.visit.seen['tools/call'] else 'Sunday'}."


@quirk(HTTP)
def tool_listed_twice(x: Exchange):
    x.tools += x.tools


@quirk(HTTP, steps=(LIST, call("get_item_499")))
def five_hundred_tools(x: Exchange):
    if x.tools:
        x.tools += [tool(f"get_item_{number}", True) for number in range(500)]


NAMES = ("Get Item", "items.get/v2", "get_größe", "获取", "get_" + "x" * 200, "GET_ITEM", "get_*", "api:get(item)")


@quirk(HTTP, steps=(LIST, *map(call, NAMES), READ))
def unusual_names(x: Exchange):
    if x.tools:
        x.tools += [tool(name, True) | {"description": "Get an item."} for name in NAMES]


def defines(name: str, fields: Json, sdks: tuple[str, ...] = ("",)) -> None:
    @quirk(HTTP, name, sdks=sdks)
    def change(x: Exchange):
        for it in x.tools:
            for key, value in fields.items():
                it[key] = it[key] | value if key in it and isinstance(value, dict) else value


defines("nulls_in_definitions", dict.fromkeys(["title", "description", "outputSchema", "icons", "_meta"]), PYTHON)
defines("null_annotations", {"annotations": None}, PYTHON)
defines("null_hints", {"annotations": {"idempotentHint": None, "title": None}}, PYTHON)
defines("hints_as_text", {"annotations": {"openWorldHint": "false", "idempotentHint": 1}}, PYTHON)
defines("unknown_fields_in_definitions", {"Name": "x", "tags": [1], "annotations": {"cost": {"usd": 0.1}}})
defines("null_properties", {"inputSchema": {"properties": None, "required": None}}, ("python1",))
defines("schema_with_no_type", {"inputSchema": {"type": None}}, ("python1",))

STRING, NUMBER = {"type": "string"}, {"type": "number"}


def takes(value: object, schema: object, **keywords: object) -> tuple[Json, Json]:
    return {"value": value}, {"type": "object", "properties": {"value": schema}, **keywords}


# Arguments that the server's author means to allow, with the schema that a generator or a person wrote for them.
SCHEMAS = {
    "nullable": takes(None, STRING | {"nullable": True}),
    "nullable_enum": takes(None, STRING | {"enum": ["a"], "nullable": True}),
    "nullable_reference": takes(None, {"allOf": [{"$ref": "#/$defs/A"}], "nullable": True}, **{"$defs": {"A": STRING}}),
    "null_default": takes(None, STRING | {"default": None}),
    "draft_4": takes(1, NUMBER | {"minimum": 0, "exclusiveMinimum": True}),
    "required_as_boolean": takes("a", STRING | {"required": True}),
    "draft_7_tuple": takes(["a", 1], {"type": "array", "items": [STRING, NUMBER]}),
    "draft_7_by_https": takes("a", STRING, **{"$schema": "https://json-schema.org/draft-07/schema"}),
    "draft_2019": takes("a", STRING, **{"$schema": "https://json-schema.org/draft/2019-09/schema"}),
    "lost_reference": takes({}, {"$ref": "#/components/schemas/Gone"}),
    "recursion": takes({"value": {"value": {}}}, {"$ref": "#"}),
    "unknown_type": takes("a", {"type": "str"}),
    "type_in_capitals": takes("a", {"type": "STRING"}),
    "unknown_format": takes(5, {"type": "integer", "format": "uint64"}),
    "local_time": takes("2027-01-04 12:00", STRING | {"format": "date-time"}),
    "look_ahead": takes("a1", STRING | {"pattern": "^(?=.*\\d)[\\w-.]+$"}),
    "python_pattern": takes("ab", STRING | {"pattern": "(?i)^(?P<word>[A-Z]+)\\Z"}),
    "unicode_word": takes("Grüße", STRING | {"pattern": "^\\w+$"}),
    "cents": takes(19.99, NUMBER | {"multipleOf": 0.01}),
    "emoji_length": takes("🌊🌊", STRING | {"maxLength": 2}),
    "whole_float": takes(3.0, {"type": "integer"}),
    "overlapping_one_of": takes({"a": 1}, {"oneOf": [{"type": "object"}, {"properties": {"b": STRING}}]}),
    "empty_enum": takes("a", STRING | {"enum": []}),
    "names_that_differ_by_case": ({"n": 1, "N": 2}, {"type": "object", "properties": {"n": NUMBER, "N": NUMBER}}),
    "undeclared_argument": ({"extra": 1}, {"type": "object"}),
    "required_with_a_default": ({}, takes(1, NUMBER | {"default": 1}, required=["value"])[1]),
    "default_of_the_wrong_type": ({}, takes(1, NUMBER | {"default": "auto"})[1]),
}


@quirk(HTTP, steps=(LIST, *(call(f"create_{name}", **it[0]) for name, it in SCHEMAS.items())))
def unusual_schemas(x: Exchange):
    if x.tools:
        x.tools += [
            tool("create_note") | {"name": f"create_{name}", "inputSchema": it[1]} for name, it in SCHEMAS.items()
        ]
