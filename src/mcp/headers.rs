//! The HTTP headers that mirror a message's body, and must agree with it.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::{Era, Message, Method};
use crate::text;

pub static VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub static SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub static METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub static NAME: HeaderName = HeaderName::from_static("mcp-name");
pub static LAST_EVENT: HeaderName = HeaderName::from_static("last-event-id");

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");

const WRAP_START: &str = "=?base64?";
const WRAP_END: &str = "?=";

/// A header's value, if it is there and is text.
pub fn text_of<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Whether `Content-Type` names this media type, whatever its parameters.
pub fn is_type(headers: &HeaderMap, media_type: &HeaderValue) -> bool {
    let given = text_of(headers, &http::header::CONTENT_TYPE).and_then(|value| value.split(';').next());
    given.is_some_and(|given| given.trim().as_bytes().eq_ignore_ascii_case(media_type.as_bytes()))
}

/// The reply types that a client takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Accepts {
    Both,
    Json,
    Stream,
}

impl Accepts {
    pub fn of(headers: &HeaderMap) -> Self {
        let is_open = |accept: &str| accept == "application/json, text/event-stream" || accept.contains('*');
        match text_of(headers, &http::header::ACCEPT).filter(|accept| !is_open(accept)) {
            Some(accept) => match (accept.contains("application/json"), accept.contains("text/event-stream")) {
                (true, false) => Self::Json,
                (false, true) => Self::Stream,
                _ => Self::Both,
            },
            None => Self::Both,
        }
    }
}

/// Checks the standard headers against the body. A modern request must carry them; no request may contradict them.
pub fn check(headers: &HeaderMap, message: &Message, era: Era) -> Result<(), String> {
    let required = era == Era::Modern && message.request_id().is_some();
    if let Some(version) = message.version() {
        agrees(headers, &VERSION, Some(&version), required)?;
    }
    let method = Some(message.method_name()).filter(|_| message.method() != Method::Response);
    agrees(headers, &METHOD, method, required)?;
    match message.subject() {
        Some(subject) => agrees(headers, &NAME, Some(subject), required && !message.method().names_a_task()),
        None => Ok(()),
    }
}

/// Writes the standard headers of a modern message.
pub fn derive(headers: &mut HeaderMap, message: &Message) {
    let version = message.version();
    for (name, value) in
        [(&VERSION, version.as_deref()), (&METHOD, Some(message.method_name())), (&NAME, message.subject())]
    {
        if let Some(value) = value.and_then(wrap) {
            headers.insert(name, value);
        }
    }
}

/// Keeps `Mcp-Name`, if it is there, in step with a message whose subject changes. Fails if it did not agree before.
pub fn rename(headers: &mut HeaderMap, old: &str, new: &str) -> Result<(), String> {
    agrees(headers, &NAME, Some(old), false)?;
    if let Some(value) = headers.get_mut(&NAME) {
        *value = wrap(new).ok_or("its name does not fit in a header")?;
    }
    Ok(())
}

/// Checks `Mcp-Param-{name}` against the argument that it mirrors.
pub fn check_param(headers: &HeaderMap, name: &str, argument: Option<&Value>, era: Era) -> Result<(), String> {
    let Some(header) = param_header(name) else { return Ok(()) };
    // `42.0` and `42` are one number, but integers too long for a double must match digit for digit.
    let number = argument.and_then(Value::as_f64).filter(|number| number.abs() < 2f64.powi(53));
    let given = text_of(headers, &header).filter(|given| number.is_some() && given.parse::<f64>().ok() == number);
    let expected = given.map(Cow::Borrowed).or_else(|| param_text(argument?));
    agrees(headers, &header, expected.as_deref(), era == Era::Modern)
}

/// Sets `Mcp-Param-{name}` to the argument that it mirrors.
pub fn derive_param(headers: &mut HeaderMap, name: &str, argument: Option<&Value>) {
    let Some(header) = param_header(name) else { return };
    match argument.and_then(param_text).as_deref().and_then(wrap) {
        Some(value) => headers.insert(header, value),
        None => headers.remove(header),
    };
}

fn param_header(name: &str) -> Option<HeaderName> {
    format!("mcp-param-{name}").parse().ok()
}

fn param_text(argument: &Value) -> Option<Cow<'_, str>> {
    match argument {
        Value::String(text) => Some(Cow::Borrowed(text)),
        Value::Bool(_) | Value::Number(_) => Some(Cow::Owned(argument.to_string())),
        _ => None,
    }
}

fn agrees(headers: &HeaderMap, name: &HeaderName, expected: Option<&str>, required: bool) -> Result<(), String> {
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else {
        return if required && expected.is_some() { Err(format!("the header {name} is missing")) } else { Ok(()) };
    };
    if values.next().is_some() {
        return Err(format!("the header {name} is given twice"));
    }
    let given = value.to_str().ok();
    let given = if name == METHOD || name == VERSION { given.map(Cow::Borrowed) } else { given.and_then(unwrap) };
    match given {
        None => Err(format!("the header {name} is neither plain ASCII nor valid Base64")),
        Some(given) if Some(given.as_ref()) == expected => Ok(()),
        Some(_) if expected.is_none() => Err(format!("the header {name} mirrors nothing in the body")),
        Some(given) => Err(format!("the header {name} says `{}`, and the body does not", text::clip(&given, 80))),
    }
}

fn unwrap(value: &str) -> Option<Cow<'_, str>> {
    match value.strip_prefix(WRAP_START).and_then(|rest| rest.strip_suffix(WRAP_END)) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(Cow::Borrowed(value)),
    }
}

fn wrap(text: &str) -> Option<HeaderValue> {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with(WRAP_START) && text.ends_with(WRAP_END));
    match plain {
        true => text.parse().ok(),
        false => format!("{WRAP_START}{}{WRAP_END}", BASE64_STANDARD.encode(text)).parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn derived_parameters_pass_the_check_and_others_do_not() {
        for argument in [json!("us-west1"), json!("世界"), json!(" x"), json!("=?base64?a?="), json!(-7), json!(true)]
        {
            let mut headers = HeaderMap::new();
            assert!(check_param(&headers, "Region", Some(&argument), Era::Modern).is_err());
            assert!(check_param(&headers, "Region", Some(&argument), Era::Legacy).is_ok());
            derive_param(&mut headers, "Region", Some(&argument));
            assert_eq!(check_param(&headers, "Region", Some(&argument), Era::Modern), Ok(()));
            assert!(check_param(&headers, "Region", Some(&json!("other")), Era::Legacy).is_err());
            assert!(check_param(&headers, "Region", None, Era::Legacy).is_err());
        }
    }

    #[test]
    fn integers_compare_as_numbers() {
        let headers = HeaderMap::from_iter([("mcp-param-n".parse().unwrap(), "42.0".parse().unwrap())]);
        assert_eq!(check_param(&headers, "N", Some(&json!(42)), Era::Modern), Ok(()));
        assert!(check_param(&headers, "N", Some(&json!("42")), Era::Modern).is_err());
    }
}
