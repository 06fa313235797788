//! A legacy server's responses in the modern era's terms.

use std::io;
use std::ops::RangeInclusive;

use serde_json::json;

use crate::mcp::{MODERN_VERSION, Method, code, reply};
use crate::message::{Message, MessageBuffer, Spool};
use crate::truncate::Part;
use crate::upstream::era::envelope::{ELICIT, Envelope, Member, SERVER_INFO, object, without_tasks};
use crate::upstream::failure::Failure;
use crate::wire::json::{self, Members};
use crate::wire::scan::Kind;
use crate::wire::source::Tokens;

const COMPLETE: Member = ("resultType", "\"complete\"");
const INPUT_REQUIRED: Member = ("resultType", "\"input_required\"");
/// A legacy server promises nothing about how long a result holds, or for whom.
const UNCACHED: [Member; 2] = [("ttlMs", "0"), ("cacheScope", "\"private\"")];
const REQUIRED: [&str; 3] = ["error", "data", "requiredCapabilities"];
const RESOURCE_NOT_FOUND: i64 = -32002;
/// The modern era reserves these codes, where the legacy one left them to servers.
const RESERVED: RangeInclusive<i64> = -32099..=-32020;
/// The `requestState` of a request that is to be sent again once its user has been to some URLs.
const LINKS_STATE: &str = "\"tidegate-links\"";

/// The result for `server/discover`, from the one for `initialize`.
pub fn discovered(initialized: &str) -> String {
    let found = Members::of(initialized).unwrap_or_default();
    let versions = json!([MODERN_VERSION]).to_string();
    let capabilities = without_tasks(found.get("capabilities").unwrap_or("{}"));
    let meta = object(found.get("serverInfo").map(|info| (SERVER_INFO, info)));
    let own = [COMPLETE, ("supportedVersions", &versions), ("capabilities", &capabilities), ("_meta", &meta)];
    object(own.into_iter().chain(UNCACHED).chain(found.get("instructions").map(|text| ("instructions", text))))
}

/// The result that asks these questions, whose retry must bring `state`, as JSON text.
pub fn input_required(questions: &str, state: &str) -> String {
    object([INPUT_REQUIRED, ("inputRequests", questions), ("requestState", state)])
}

/// One of `inputRequests`, from a legacy request's method and parameters as JSON text.
pub fn input_request(method: &str, params: Option<&str>) -> String {
    let params = params.filter(|params| params.starts_with('{')).unwrap_or("{}");
    let without = |text: String, key| json::remove(&text, &[key]).unwrap_or(text);
    object([("method", method), ("params", &without(without(params.to_owned(), "elicitationId"), "task"))])
}

/// Adds the members that a modern result must have. One in a spool file stays out of memory.
pub fn modern_result(response: Message, method: Method, spool: &Spool) -> Result<Message, Failure> {
    let is_cacheable = method.is_list() || method == Method::ResourcesRead;
    let complete = || {
        let source = response.body().source();
        let mut tokens = Tokens::of(source);
        let Some((result, _)) = tokens.seek(&["result"])?.filter(|(result, _)| result.kind == Kind::Object) else {
            return Ok(None);
        };
        let mut missing = Vec::from_iter(response.head().result_type.is_none().then_some(COMPLETE));
        let mut key = tokens.item()?;
        let end = if key.is_some() { "," } else { "" };
        if is_cacheable {
            missing.extend(UNCACHED);
            while let Some(token) = key {
                let name = tokens.name(&token);
                missing.retain(|(member, _)| Some(*member) != name.as_deref());
                let value = tokens.token()?;
                tokens.close(value)?;
                key = tokens.item()?;
            }
        }
        if missing.is_empty() {
            return Ok(None);
        }
        let mut opening = object(missing);
        opening.pop();
        opening.push_str(end);
        let parts =
            [Part::Copy(0..result.start), Part::New(opening.into()), Part::Copy(result.start + 1..source.size())];
        MessageBuffer::write_parts(spool, source, &parts).map(Some)
    };
    let completed: io::Result<_> = complete();
    let completed = completed.map_err(|error| Failure::in_doubt(format!("its result can't be translated: {error}")))?;
    Ok(completed.unwrap_or(response))
}

/// Replaces the codes that a modern server must not send.
pub fn modern_error(response: Message, can_retry: bool, client_takes_links: bool) -> Message {
    let (head, text) = (response.head(), response.text().unwrap_or_default());
    let with_code = |code: i64| {
        let too_large = || reply::error(head.id.as_deref(), code, "The server's error is too large.", None);
        json::set(text, &["error", "code"], &code.to_string()).unwrap_or_else(too_large)
    };
    let edited = match (head.code, links(text).filter(|_| can_retry)) {
        (Some(RESOURCE_NOT_FOUND), _) => with_code(code::INVALID_PARAMS),
        (Some(code::URL_ELICITATION_REQUIRED), Some(links)) if client_takes_links => {
            reply::result(head.id.as_deref().unwrap_or("null"), &input_required(&links, LINKS_STATE))
        }
        (Some(code::URL_ELICITATION_REQUIRED), Some(_)) => {
            let (error, needed) = (with_code(code::MISSING_CAPABILITY), r#"{"elicitation":{"url":{}}}"#);
            json::set(&error, &REQUIRED, needed).unwrap_or(error)
        }
        (Some(code::MISSING_CAPABILITY), _) if can_retry && json::at(text, &REQUIRED).is_some() => return response,
        (Some(code), _) if RESERVED.contains(&code) => with_code(code::INTERNAL),
        _ => return response,
    };
    Message::from_text(edited)
}

/// The error for a retry that must not be sent as a new request. Only one whose user has accepted its URLs may be.
pub fn refuse_retry(id: &str, request: &Envelope<'_>) -> Option<Message> {
    if request.params.get("requestState").filter(|state| *state != "null")? != LINKS_STATE {
        let text = "This `requestState` was not given out here. Send it exactly as it came.";
        return Some(Message::from_text(reply::error(Some(id), code::INVALID_PARAMS, text, None)));
    }
    let answers = request.params.get("inputResponses").and_then(Members::of)?;
    let is_declined = answers.iter().any(|(_, answer)| json::at(answer, &["action"]) != Some("\"accept\""));
    let text = "Not run: the server needs the user to visit a URL first, and the user did not accept.";
    is_declined.then(|| Message::from_text(reply::error(Some(id), code::INTERNAL, text, None)))
}

/// The URL elicitations that an error lists, as `inputRequests`.
fn links(error: &str) -> Option<String> {
    let listed = json::items(json::at(error, &["error", "data", "elicitations"])?).filter(|all| !all.is_empty())?;
    let request = |(index, params)| (format!("link_{index}"), input_request(&json::quote(ELICIT), Some(params)));
    let requests: Vec<_> = listed.into_iter().enumerate().map(request).collect();
    Some(object(requests.iter().map(|(key, request)| (key.as_str(), request.as_str()))))
}
