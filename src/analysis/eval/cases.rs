//! A `*.eval.yaml` file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{anyhow, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::expect::Expect;
use super::forced::{Forced, RefusalKind};
use crate::config::include;

pub struct Cases {
    /// The file's path, for messages.
    pub file: String,
    pub(super) system: Option<String>,
    pub(super) cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    system: Option<String>,
    cases: Vec<Spanned<Case>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// Unique once the file is read, since a saved run is paired with a new one by it.
    #[serde(default)]
    pub name: String,
    #[serde(skip)]
    pub line: u64,
    /// The model that wrote `ask`, if one did.
    pub written_by: Option<String>,
    #[serde(default)]
    pub before: Vec<Turn>,
    pub ask: String,
    pub expect: Option<Spanned<Expect>>,
    /// The first call, if the case makes it for the model.
    pub call: Option<GivenCall>,
    result: Option<Value>,
    error: Option<String>,
    refusal: Option<RefusalKind>,
    cut: Option<String>,
    pub then: Option<Spanned<Expect>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GivenCall {
    pub tool: String,
    #[serde(default)]
    pub args: Map<String, Value>,
}

/// An earlier turn of the conversation.
#[derive(Deserialize)]
#[serde(try_from = "WrittenTurn")]
pub enum Turn {
    User(String),
    Assistant(String),
    Call(GivenCall, Forced),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTurn {
    user: Option<String>,
    assistant: Option<String>,
    call: Option<GivenCall>,
    result: Option<Value>,
    error: Option<String>,
}

impl Cases {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (File { system, cases: written }, file) = (include::read_yaml(path)?, path.display().to_string());
        ensure!(!written.is_empty(), "{file} has no cases; `tidegate eval init` drafts some");
        let (mut cases, mut names) = (Vec::new(), HashMap::<String, usize>::new());
        for Spanned { value: mut case, referenced, .. } in written {
            case.line = referenced.line();
            case.check().map_err(|fault| anyhow!("{file}:{}: {fault}", case.line))?;
            if case.name.is_empty() {
                case.name = case.ask.trim().to_owned();
            }
            let seen = names.entry(case.name.clone()).or_default();
            *seen += 1;
            if *seen > 1 {
                case.name = format!("{} ({seen})", case.name);
            }
            cases.push(case);
        }
        Ok(Self { file, system, cases })
    }

    pub fn count(&self) -> usize {
        self.cases.len()
    }

    /// Every tool that a case names, with the line that names it.
    pub fn tools(&self) -> impl Iterator<Item = (&str, u64)> {
        self.cases.iter().flat_map(|case| {
            let expected = case.expect.iter().chain(&case.then);
            let expected =
                expected.flat_map(|expect| expect.value.tools().map(|name| (name, expect.referenced.line())));
            expected.chain(case.given_calls().map(|call| (call.tool.as_str(), case.line)))
        })
    }

    pub(super) fn cuts_any(&self) -> bool {
        self.cases.iter().any(|case| case.cut.is_some())
    }
}

impl Case {
    /// The answer to the first call, if the case goes on after it.
    pub fn forced(&self) -> Option<Forced> {
        self.written_answers().next().or_else(|| self.then.as_ref().map(|_| Forced::Captured))
    }

    pub fn given_calls(&self) -> impl Iterator<Item = &GivenCall> {
        let earlier = self.before.iter().filter_map(|turn| match turn {
            Turn::Call(call, _) => Some(call),
            Turn::User(_) | Turn::Assistant(_) => None,
        });
        earlier.chain(&self.call)
    }

    fn written_answers(&self) -> impl Iterator<Item = Forced> {
        let (result, error) = (self.result.as_ref().map(Forced::result), self.error.clone().map(Forced::Error));
        [result, error, self.refusal.map(Forced::Refusal), self.cut.clone().map(Forced::Cut)].into_iter().flatten()
    }

    fn check(&self) -> Result<(), &'static str> {
        let expects_no_call = self.expect.as_ref().is_some_and(|expect| expect.value.calls.is_empty());
        if self.ask.trim().is_empty() {
            Err("`ask` is empty; write what a person would say")
        } else if self.expect.is_some() == self.call.is_some() {
            Err("a case needs either `expect`, to score the model's first call, or `call`, to make that call for it")
        } else if self.written_answers().count() > 1 {
            Err("a call gets one answer; keep one of `result`, `error`, `refusal` and `cut`")
        } else if self.call.is_some() && self.forced().is_none() {
            Err("`call` needs an answer: `result`, `error`, `refusal` or `cut`")
        } else if expects_no_call && self.forced().is_some() {
            Err("`expect: none` leaves no call to answer; remove the answer and `then`")
        } else if matches!(self.refusal, Some(RefusalKind::Invalid)) && self.call.is_none() {
            Err("`refusal: invalid` needs a `call` with the wrong arguments")
        } else if self.before.first().is_some_and(|turn| !matches!(turn, Turn::User(_))) {
            Err("`before` must start with a `user` turn")
        } else {
            Ok(())
        }
    }
}

impl GivenCall {
    pub fn arguments(&self) -> String {
        Value::Object(self.args.clone()).to_string()
    }
}

impl TryFrom<WrittenTurn> for Turn {
    type Error = &'static str;

    fn try_from(turn: WrittenTurn) -> Result<Self, Self::Error> {
        match (turn.user, turn.assistant, turn.call, turn.result, turn.error) {
            (Some(text), None, None, None, None) => Ok(Self::User(text)),
            (None, Some(text), None, None, None) => Ok(Self::Assistant(text)),
            (None, None, Some(call), Some(result), None) => Ok(Self::Call(call, Forced::result(&result))),
            (None, None, Some(call), None, Some(error)) => Ok(Self::Call(call, Forced::Error(error))),
            (None, None, Some(call), None, None) => Ok(Self::Call(call, Forced::Captured)),
            _ => Err("a turn is one of `user`, `assistant`, or `call` with its `result` or `error`"),
        }
    }
}
