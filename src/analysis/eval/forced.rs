//! The answers that stand in for a tool's own. Refusals and notices are the texts that the gateway really sends.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::catalog::Tool;
use crate::pipeline::Refusal;
use crate::truncate::{Notice, READ_TOOL, ReadTool, Rest};
use crate::units::{Rate, Span};
use crate::upstream::Failure;
use crate::wire::strict::Document;

const APPROVAL_ID: &str = "ap_example";
const CALL_ID: &str = "call_example";
const RESULT_ID: &str = "res_example";

#[derive(Clone)]
pub enum Forced {
    Result(String),
    Error(String),
    Refusal(RefusalKind),
    /// The start of a result that was cut.
    Cut(String),
    Captured,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    Invalid,
    Denied,
    Frozen,
    Pending,
    Declined,
    RateLimited,
    OverBudget,
    AlreadySent,
    StillRunning,
    OutcomeUnknown,
}

/// What a model is told that its call gave.
#[derive(Clone)]
pub struct Answer {
    pub text: String,
    pub is_error: bool,
}

impl Forced {
    pub fn result(value: &Value) -> Self {
        Self::Result(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    /// The answer to a call of `tool`. `reader` is the tool that reads cut results.
    pub fn answer(
        &self,
        tool: &Tool,
        arguments: &str,
        reader: &str,
        captured: Option<&Answer>,
    ) -> Result<Answer, String> {
        Ok(match self {
            Self::Result(text) => Answer { text: text.clone(), is_error: false },
            Self::Error(text) => Answer { text: text.clone(), is_error: true },
            Self::Refusal(kind) => Answer { text: kind.refusal(tool, arguments)?.text(&tool.name), is_error: true },
            Self::Cut(start) => {
                let rest = Rest::Kept { result_id: RESULT_ID.into(), lifetime: Span::secs(3600) };
                let notice = Notice {
                    tool: Some(&tool.name),
                    rest: &rest,
                    read_more: true,
                    read_tool: ReadTool::default(),
                    masked: 0,
                };
                let shown = start.len() as u64;
                let notice = notice.of_text(shown, shown * 20).replace(READ_TOOL, reader);
                Answer { text: format!("{start}\n{notice}"), is_error: false }
            }
            Self::Captured => captured.cloned().ok_or_else(|| {
                format!(
                    "the call of `{}` has no answer; write its `result`, or give a --capture that has one",
                    tool.name
                )
            })?,
        })
    }
}

impl RefusalKind {
    fn refusal(self, tool: &Tool, arguments: &str) -> Result<Refusal, String> {
        let (approval, call, minute) = (APPROVAL_ID.to_owned(), CALL_ID.to_owned(), Duration::from_secs(60));
        Ok(match self {
            Self::Invalid => {
                let errors = Document::parse(arguments).map(|parsed| tool.check_arguments(parsed.root()));
                let errors = errors.filter(|errors| !errors.is_empty());
                let fits = || format!("these arguments fit `{}`, so Tidegate would not refuse them", tool.name);
                Refusal::Invalid { errors: errors.ok_or_else(fits)? }
            }
            Self::Denied => Refusal::Denied { rule: None, why: String::new(), step_up: None },
            Self::Frozen => Refusal::Frozen { reason: None },
            Self::Pending => Refusal::Pending {
                approval,
                url: None,
                dismissed: false,
                warning: None,
                unlistable: None,
                question: None,
            },
            Self::Declined => Refusal::Declined { approval, reason: None },
            Self::RateLimited => {
                Refusal::RateLimited { rule: None, rate: Rate { count: NonZeroU32::MIN, per: minute }, wait: minute }
            }
            Self::OverBudget => Refusal::OverBudget {
                rule: "daily".into(),
                shortfall: "nothing is left".into(),
                message: None,
                wait: Some(minute * 600),
            },
            Self::AlreadySent => Refusal::AlreadySent { call, approval: None, running: false },
            Self::StillRunning => Refusal::StillRunning { call },
            Self::OutcomeUnknown => Refusal::Upstream(Failure::in_doubt("the connection broke")),
        })
    }
}

/// A tool's result as a client hands it to a model: its text blocks, or else its structured content.
pub fn result_text(result: &Value) -> String {
    let blocks = result["content"].as_array().into_iter().flatten();
    let texts: Vec<_> = blocks.filter_map(|block| block["text"].as_str()).collect();
    match result.get("structuredContent") {
        Some(structured) if texts.is_empty() => structured.to_string(),
        _ => texts.join("\n"),
    }
}
