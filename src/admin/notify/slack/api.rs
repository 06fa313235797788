//! Slack's Web API, which answers most errors with 200 and `"ok": false`.

use http::{HeaderMap, HeaderValue, header};
use serde_json::Value;

use crate::admin::notify::post::{Failure, post};
use crate::config::SlackApp;
use crate::text;

const RETRYABLE: [&str; 5] = ["ratelimited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"];

pub async fn call(app: &SlackApp, token: &str, method: &str, arguments: &Value) -> Result<Value, Failure> {
    let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).map_err(Failure::permanent)?;
    bearer.set_sensitive(true);
    let json = HeaderValue::from_static("application/json; charset=utf-8");
    let headers = HeaderMap::from_iter([(header::AUTHORIZATION, bearer), (header::CONTENT_TYPE, json)]);
    let body = post(&app.api.join(method).map_err(Failure::permanent)?, headers, arguments.to_string()).await?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if answer["ok"] == true {
        return Ok(answer);
    }
    let error = answer["error"].as_str().unwrap_or("something unreadable");
    let cause = format!("Slack answered {method} with {}", text::visible(&text::clip(error, 128)));
    Err(if RETRYABLE.contains(&error) { Failure::retryable(cause) } else { Failure::permanent(cause) })
}
