//! What a client asks for, and how the answer is checked.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Shape, fixture, payload};

/// The default of `results.text`.
const TEXT_BUDGET: usize = 32 * 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    #[default]
    Json,
    Sse,
    /// An event stream whose connection closes halfway through the event.
    Torn,
}

#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub method: &'static str,
    pub tool: &'static str,
    /// The size of the result.
    pub bytes: usize,
    pub shape: Shape,
    pub reply: Reply,
    /// The size of an extra text argument.
    pub note: usize,
    /// The size of an extra argument that is a list of small objects.
    pub rows: usize,
}

impl Call {
    pub const SMALL: Self = Self {
        method: "tools/call",
        tool: fixture::READ,
        bytes: 200,
        shape: Shape::Text,
        reply: Reply::Json,
        note: 0,
        rows: 0,
    };

    /// The arguments other than the tag, as members of a JSON object.
    pub(super) fn arguments(&self) -> String {
        let mut members =
            format!(r#""bytes":{},"shape":{},"reply":{}"#, self.bytes, json!(self.shape), json!(self.reply));
        if self.note > 0 {
            members += &format!(r#","note":"{}""#, payload::prose(self.note));
        }
        if self.rows > 0 {
            members += &format!(r#","rows":[{}]"#, payload::items(self.rows / 100));
        }
        members
    }
}

/// A name that no other call of this process has. The fixture puts it in the result.
pub fn fresh_tag() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("tag~{:09}", NEXT.fetch_add(1, Ordering::Relaxed))
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Expect {
    /// The fixture's answer, byte for byte.
    Untouched,
    /// The fixture's content, however it is spelled.
    Content,
    /// A notice with the id of the stored result, then the head of the fixture's answer.
    Cut,
    /// The same, but the rest need not have been stored.
    Shortened,
    /// A list with at least this many tools.
    Tools(usize),
    /// The fixture's answer, or a refusal for the rate.
    UntouchedOrLimited,
}

pub struct Answer {
    pub(super) id: u64,
    pub(super) tag: String,
    pub(super) message: Bytes,
}

impl Answer {
    pub fn check(&self, call: &Call, expect: Expect) -> Result<()> {
        ensure!(
            self.matches(call, expect).unwrap_or(false),
            "expected {expect:?} for {}, got {}",
            self.tag,
            self.head()
        );
        Ok(())
    }

    /// The gateway's code for why the call got no result, if it got none. Such an answer holds no other call's tag.
    pub fn failure(&self) -> Result<Option<String>> {
        let response = self.parse()?;
        if response["error"].is_null() && response["result"]["isError"] != true {
            return Ok(None);
        }
        let text = String::from_utf8_lossy(&self.message);
        ensure!(!text.replace(&self.tag, "").contains("tag~"), "another call's bytes for {}: {text}", self.tag);
        Ok(Some(response["result"]["_meta"]["dev.tidegate/refusal"]["code"].as_str().unwrap_or("error").into()))
    }

    fn matches(&self, call: &Call, expect: Expect) -> Result<bool> {
        Ok(match expect {
            Expect::Untouched => {
                let rest = self.message.strip_prefix(payload::opening(self.id, &self.tag).as_bytes());
                rest == Some(&payload::rest(call.shape, call.bytes))
            }
            Expect::Content => self.parse()?["result"]["content"] == self.original(call.bytes)?["result"]["content"],
            Expect::Cut | Expect::Shortened => self.is_cut(call, expect == Expect::Cut)?,
            Expect::Tools(count) => self.parse()?["result"]["tools"].as_array().is_some_and(|all| all.len() >= count),
            Expect::UntouchedOrLimited => {
                self.matches(call, Expect::Untouched)? || self.failure()?.as_deref() == Some("limited")
            }
        })
    }

    fn is_cut(&self, call: &Call, must_be_stored: bool) -> Result<bool> {
        let result = &self.parse()?["result"];
        let stored = result["_meta"]["dev.tidegate/truncated"]["result_id"].as_str();
        let blocks = result["content"].as_array().context("no content")?;
        let text: String = blocks.iter().filter_map(|block| block["text"].as_str()).collect();
        let (notice, shown) = text.split_at(text.find(&self.tag).context("no tag")?);
        let keeps_the_head = match call.shape {
            Shape::Text => {
                let original = self.original(2 * TEXT_BUDGET)?;
                let original = original["result"]["content"][0]["text"].as_str().unwrap_or_default();
                shown.len() > TEXT_BUDGET / 2 && original.starts_with(shown)
            }
            Shape::Items => {
                let kept = &result["structuredContent"];
                kept["items"][0]["id"] == 10_000_000 && kept["next"] == "end"
            }
        };
        let says_so = stored.map_or(!must_be_stored && !notice.is_empty(), |id| notice.contains(id));
        Ok(keeps_the_head && says_so && text.len() <= TEXT_BUDGET)
    }

    /// The fixture's text answer of this size. A longer one starts with the same text.
    fn original(&self, bytes: usize) -> Result<Value> {
        let opening = payload::opening(self.id, &self.tag);
        Ok(serde_json::from_slice(&[opening.as_bytes(), &payload::rest(Shape::Text, bytes)].concat())?)
    }

    fn parse(&self) -> Result<Value> {
        let response: Value = serde_json::from_slice(&self.message).with_context(|| self.head())?;
        ensure!(response["id"] == self.id, "request {} was answered with {}", self.id, self.head());
        Ok(response)
    }

    fn head(&self) -> String {
        String::from_utf8_lossy(&self.message).chars().take(1200).collect()
    }
}
