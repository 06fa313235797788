//! A scripted model server that speaks both APIs, and turns down what their makers' servers would.

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub struct Model {
    pub url: String,
    pub seen: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone)]
pub struct Request {
    pub headers: HeaderMap,
    pub body: Value,
    pub is_anthropic: bool,
}

impl Model {
    pub async fn start(script: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let model = Self { url: format!("http://{}", listener.local_addr().unwrap()), seen: Arc::default() };
        let (seen, script) = (model.seen.clone(), Arc::new(script));
        let router = axum::Router::new().fallback(move |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| {
            let request = Request { headers, body, is_anthropic: uri.path() == "/v1/messages" };
            seen.lock().push(request.clone());
            let valid = (request.is_anthropic || uri.path() == "/v1/chat/completions") && request.is_valid();
            std::future::ready(if valid { script(&request) } else { StatusCode::BAD_REQUEST.into_response() })
        });
        tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        model
    }

    pub fn count(&self) -> usize {
        self.seen.lock().len()
    }
}

impl Request {
    fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().unwrap()
    }

    fn is_valid(&self) -> bool {
        let is_answered = |pair: &[Value]| match self.is_anthropic {
            true => pair[0]["content"][0]["id"] == pair[1]["content"][0]["tool_use_id"],
            false => pair[0]["tool_calls"][0]["id"] == pair[1]["tool_call_id"],
        };
        let has_required = self.body["max_tokens"].is_u64() && self.headers.contains_key("anthropic-version");
        let has_system_turn = self.messages().iter().any(|message| message["role"] == "system");
        let schema = if self.is_anthropic { "/input_schema/type" } else { "/function/parameters/type" };
        let mut tools = self.body["tools"].as_array().into_iter().flatten();
        self.messages().windows(2).all(is_answered)
            && tools.all(|tool| tool.pointer(schema) == Some(&json!("object")))
            && (!self.is_anthropic || has_required && !has_system_turn)
    }

    /// The person's last words.
    pub fn ask(&self) -> &str {
        let mut said = self.messages().iter().rev().filter(|message| message["role"] == "user");
        said.find_map(|message| message["content"].as_str()).unwrap()
    }

    /// The tool's answer, if that is the last turn.
    pub fn answer(&self) -> Option<&str> {
        let last = self.messages().last().unwrap();
        if last["role"] == "tool" { last["content"].as_str() } else { last["content"][0]["content"].as_str() }
    }

    pub fn offers(&self, text: &str) -> bool {
        self.body["tools"].to_string().contains(text)
    }

    pub fn calls(&self, name: &str, arguments: Value) -> Response {
        let function = json!({ "name": name, "arguments": arguments.to_string() });
        self.reply(
            json!({ "content": null, "tool_calls": [{ "id": "c1", "type": "function", "function": function }] }),
            json!({ "type": "tool_use", "id": "c1", "name": name, "input": arguments }),
            ["tool_calls", "tool_use"],
        )
    }

    pub fn says(&self, text: &str) -> Response {
        self.reply(json!({ "content": text }), json!({ "type": "text", "text": text }), ["stop", "end_turn"])
    }

    pub fn runs_out_of_tokens(&self) -> Response {
        self.reply(json!({ "content": "I" }), json!({ "type": "text", "text": "I" }), ["length", "max_tokens"])
    }

    fn reply(&self, mut message: Value, block: Value, [finish, stop]: [&str; 2]) -> Response {
        message["role"] = "assistant".into();
        let body = match self.is_anthropic {
            true => {
                json!({ "content": [block], "stop_reason": stop, "usage": { "input_tokens": 100, "output_tokens": 7 } })
            }
            false => json!({
                "choices": [{ "message": message, "finish_reason": finish }],
                "usage": { "prompt_tokens": 100, "completion_tokens": 7 },
            }),
        };
        Json(body).into_response()
    }
}
