//! The two wire formats: OpenAI's Chat Completions and Anthropic's Messages.

use serde_json::{Value, json};
use url::Url;

use super::forced::Answer;
use crate::catalog::Tool;

const ANTHROPIC_VERSION: &str = "2026-10-21";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    OpenAi,
    Anthropic,
}

/// A model's turn.
pub struct Reply {
    /// The turn as the next request repeats it, without any calls after the first.
    pub message: Value,
    pub text: String,
    pub call: Option<Call>,
}

pub struct Call {
    pub id: String,
    pub name: String,
    /// The model's own text, which may not be JSON.
    pub arguments: String,
}

impl Api {
    /// The variables that the maker's SDKs read for the key and for the URL, and the URL without one.
    pub fn environment(self) -> [&'static str; 3] {
        match self {
            Self::OpenAi => ["OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1"],
            Self::Anthropic => ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://api.anthropic.com"],
        }
    }

    /// Where requests go. `base` is written as for the maker's SDK, with or without `/v1`, or in full.
    pub(super) fn url(self, mut base: Url) -> Url {
        let path = base.path().trim_end_matches('/');
        let path = match self {
            Self::OpenAi if path.is_empty() => "/v1/chat/completions".into(),
            Self::OpenAi => format!("{}/chat/completions", path.trim_end_matches("/chat/completions")),
            Self::Anthropic => format!("{}/v1/messages", path.trim_end_matches("/messages").trim_end_matches("/v1")),
        };
        base.set_path(&path);
        base
    }

    pub(super) fn headers(self, key: Option<&str>) -> Vec<(&'static str, String)> {
        let mut headers = vec![("content-type", "application/json".to_owned())];
        match self {
            Self::OpenAi => headers.extend(key.map(|key| ("authorization", format!("Bearer {key}")))),
            Self::Anthropic => {
                headers.push(("anthropic-version", ANTHROPIC_VERSION.into()));
                headers.extend(key.map(|key| ("x-api-key", key.to_owned())));
            }
        }
        headers
    }

    pub(super) fn tool(self, tool: &Tool) -> Value {
        let mut schema = tool.definition["inputSchema"].as_object().cloned().unwrap_or_default();
        // MCP servers leave these out, and the APIs refuse a schema without them.
        schema.entry("type").or_insert_with(|| "object".into());
        schema.entry("properties").or_insert_with(|| json!({}));
        let (name, description) = (&tool.name, &tool.description);
        match self {
            Self::OpenAi => {
                json!({ "type": "function", "function": { "name": name, "description": description, "parameters": schema } })
            }
            Self::Anthropic => json!({ "name": name, "description": description, "input_schema": schema }),
        }
    }

    pub(super) fn request(self, model: &str, max_tokens: u32, prompt: &Prompt<'_>) -> Value {
        let mut messages = prompt.messages.clone();
        let mut body = json!({ "model": model });
        match self {
            Self::OpenAi => {
                body["max_completion_tokens"] = max_tokens.into();
                if let Some(system) = prompt.system {
                    messages.insert(0, said("system", system));
                }
            }
            Self::Anthropic => {
                body["max_tokens"] = max_tokens.into();
                if let Some(system) = prompt.system {
                    body["system"] = system.into();
                }
            }
        }
        body["messages"] = messages.into();
        if !prompt.tools.is_empty() {
            body["tools"] = prompt.tools.into();
        }
        body
    }

    /// The turn of a model that makes one call.
    pub(super) fn call(self, id: &str, name: &str, arguments: &Value) -> Value {
        match self {
            Self::OpenAi => {
                let function = json!({ "name": name, "arguments": arguments.to_string() });
                let call = json!({ "id": id, "type": "function", "function": function });
                json!({ "role": "assistant", "content": null, "tool_calls": [call] })
            }
            Self::Anthropic => {
                json!({ "role": "assistant", "content": [{ "type": "tool_use", "id": id, "name": name, "input": arguments }] })
            }
        }
    }

    pub(super) fn answer(self, id: &str, Answer { text, is_error }: &Answer) -> Value {
        match self {
            Self::OpenAi => json!({ "role": "tool", "tool_call_id": id, "content": text }),
            Self::Anthropic => {
                let block = json!({ "type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error });
                json!({ "role": "user", "content": [block] })
            }
        }
    }

    /// The tokens that a response says were read and written.
    pub(super) fn tokens(self, response: &Value) -> [u64; 2] {
        let count = |key: &str| response["usage"][key].as_u64().unwrap_or(0);
        match self {
            Self::OpenAi => [count("prompt_tokens"), count("completion_tokens")],
            Self::Anthropic => {
                let read = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"].map(count);
                [read.into_iter().fold(0, u64::saturating_add), count("output_tokens")]
            }
        }
    }

    /// A reply that was cut short or filtered is an error, since it does not show what the model would have done.
    pub(super) fn reply(self, response: &Value) -> Result<Reply, String> {
        let (reply, stop) = match self {
            Self::OpenAi => {
                (openai_reply(&response["choices"][0]["message"]), &response["choices"][0]["finish_reason"])
            }
            Self::Anthropic => (anthropic_reply(&response["content"]), &response["stop_reason"]),
        };
        match stop.as_str() {
            Some("length" | "max_tokens") => Err("the reply reached its limit of tokens; raise --max-tokens".into()),
            Some(
                stop @ ("content_filter"
                | "model_context_window_exceeded"
                | "pause_turn"
                | "refusal"
                | "schema_enforcement_failed"
                | "error"),
            ) => Err(format!("the reply ended early, with `{stop}`")),
            _ => reply.ok_or_else(|| "the response is not in this API's form; check --model and --model-url".into()),
        }
    }
}

/// What a model is given, in its API's form.
pub struct Prompt<'a> {
    pub system: Option<&'a str>,
    pub tools: &'a [Value],
    pub messages: Vec<Value>,
}

/// A turn of plain text, which both APIs write alike.
pub fn said(role: &str, text: &str) -> Value {
    json!({ "role": role, "content": text })
}

fn openai_reply(message: &Value) -> Option<Reply> {
    let text = message.as_object()?.get("content").and_then(Value::as_str).unwrap_or_default().to_owned();
    let Some(first) = message["tool_calls"].get(0) else {
        return Some(Reply { message: said("assistant", &text), text, call: None });
    };
    let arguments = match &first["function"]["arguments"] {
        Value::String(text) if !text.trim().is_empty() => text.clone(),
        Value::String(_) | Value::Null => "{}".into(),
        other => other.to_string(),
    };
    let (id, name) = (first["id"].as_str().unwrap_or_default().into(), first["function"]["name"].as_str()?.into());
    let mut message = message.clone();
    message["tool_calls"] = json!([first]);
    Some(Reply { message, text, call: Some(Call { id, name, arguments }) })
}

fn anthropic_reply(content: &Value) -> Option<Reply> {
    let mut blocks = content.as_array()?.clone();
    let text = blocks.iter().filter_map(|block| block["text"].as_str()).collect();
    let mut call = None;
    if let Some(at) = blocks.iter().position(|block| block["type"] == "tool_use") {
        blocks.truncate(at + 1);
        let (id, name) = (blocks[at]["id"].as_str()?.into(), blocks[at]["name"].as_str()?.into());
        call = Some(Call { id, name, arguments: blocks[at]["input"].to_string() });
    }
    Some(Reply { message: json!({ "role": "assistant", "content": blocks }), text, call })
}
