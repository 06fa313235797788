//! Every way in which a request is turned down, with its outcome and its form on the wire.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::json;

use crate::catalog::FieldError;
use crate::config::LimitedAs;
use crate::limit::{Barred, Stopped, TIDY_GAP};
use crate::mcp::{Era, Outcome, REFUSAL_META, code, reply};
use crate::units::Rate;
use crate::upstream::Failure;

#[derive(Debug, Clone)]
pub enum Refusal {
    /// The request can't be read one way only, or is not addressed to anything here.
    Malformed {
        status: StatusCode,
        code: i64,
        cause: String,
    },
    /// `challenge` is the value of `WWW-Authenticate`.
    Unauthenticated {
        status: StatusCode,
        cause: String,
        challenge: String,
    },
    /// This address has failed to authenticate too often.
    Throttled {
        wait: Duration,
    },
    /// A session or an event id that this key was not given.
    ForeignSession,
    ForeignTask,
    /// A `requestState` that is not the one that Tidegate last gave for this call.
    ForeignState,
    Revoked,
    /// By the key's plan, or by a rule.
    RateLimited {
        rule: Option<Arc<str>>,
        rate: Rate,
        wait: Duration,
    },
    Busy {
        rule: Option<Arc<str>>,
        what: &'static str,
        max: u32,
    },
    /// There is no room to count the call against its rate or concurrency limit.
    Uncounted {
        rule: Option<Arc<str>>,
    },
    /// `hidden` is for the log alone: to the caller, the two are the same.
    UnknownTool {
        nearest: Option<String>,
        hidden: bool,
    },
    /// The definition is pinned and has changed.
    Withheld,
    Denied {
        rule: Option<Arc<str>>,
        why: String,
        /// The `WWW-Authenticate` that names the scopes with which the caller would not be denied.
        step_up: Option<String>,
    },
    Frozen {
        reason: Option<String>,
    },
    Invalid {
        errors: Vec<FieldError>,
    },
    OverBudget {
        rule: String,
        shortfall: String,
        message: Option<String>,
        wait: Option<Duration>,
    },
    Pending {
        approval: String,
        url: Option<String>,
        dismissed: bool,
        /// That an identical call has just run.
        warning: Option<String>,
        /// Why the tool is taken as irreversible, if its upstream gave no list.
        unlistable: Option<Box<str>>,
        /// The response that asks a modern client's user. It is sent in place of the text.
        question: Option<Box<str>>,
    },
    Declined {
        approval: String,
        reason: Option<String>,
    },
    /// The approval expired or was voided while the call waited.
    Lapsed {
        approval: String,
        why: &'static str,
    },
    /// An identical call was sent, and its result is not here to give.
    AlreadySent {
        call: String,
        approval: Option<String>,
        running: bool,
    },
    StillRunning {
        call: String,
    },
    /// The client left, or cancelled, before the request was sent.
    Withdrawn,
    /// The upstream's session was replaced, so what the model did in it is gone.
    StateLost,
    /// Something that the decision or the record needs is down.
    Unavailable {
        cause: String,
    },
    Upstream(Failure),
    /// The upstream turned down the gateway's own request in this caller's name, for a reason that holds for the
    /// caller's too. Clients choose their era by this `error`, which is JSON text, so it goes on unchanged.
    Rejected {
        error: String,
    },
}

/// Whom a refusal answers.
pub struct Addressee<'a> {
    /// The request's id as JSON text; `None` if it awaits no response.
    pub id: Option<&'a str>,
    /// The era, if the client expects a tool result.
    pub tool_result: Option<Era>,
    /// The request is `server/discover`, by which a client chooses its era.
    pub is_probe: bool,
    pub limited_as: LimitedAs,
}

/// A reply of Tidegate's own.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub message: String,
}

impl Refusal {
    pub fn malformed(code: i64, cause: impl Into<String>) -> Self {
        let status = if code == code::NO_SUCH_METHOD { StatusCode::NOT_FOUND } else { StatusCode::BAD_REQUEST };
        Self::Malformed { status, code, cause: cause.into() }
    }

    /// A fault of the HTTP request around the message.
    pub fn http(status: StatusCode, cause: impl Into<String>) -> Self {
        Self::Malformed { status, code: code::INVALID_REQUEST, cause: cause.into() }
    }

    pub fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable { cause: cause.to_string() }
    }

    pub(super) fn by_rate(barred: Barred<Duration>, rule: Option<Arc<str>>, rate: Rate) -> Self {
        match barred {
            Barred::Over(wait) => Self::RateLimited { rule, rate, wait },
            Barred::NoRoom => Self::Uncounted { rule },
        }
    }

    pub(super) fn by_concurrency(barred: Barred, rule: Option<Arc<str>>, what: &'static str, max: u32) -> Self {
        match barred {
            Barred::Over(()) => Self::Busy { rule, what, max },
            Barred::NoRoom => Self::Uncounted { rule },
        }
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Malformed { .. } => Outcome::Malformed,
            Self::Unauthenticated { .. } | Self::Throttled { .. } | Self::Revoked => Outcome::Unauthenticated,
            Self::RateLimited { .. } | Self::Busy { .. } | Self::Uncounted { .. } | Self::OverBudget { .. } => {
                Outcome::Limited
            }
            Self::UnknownTool { hidden: false, .. } | Self::Invalid { .. } => Outcome::Invalid,
            Self::ForeignSession
            | Self::ForeignTask
            | Self::ForeignState
            | Self::UnknownTool { hidden: true, .. }
            | Self::Withheld
            | Self::Denied { .. }
            | Self::Frozen { .. }
            | Self::AlreadySent { .. }
            | Self::Unavailable { .. } => Outcome::Denied,
            Self::Pending { .. } | Self::StillRunning { .. } => Outcome::Pending,
            Self::Declined { .. } | Self::Lapsed { .. } => Outcome::Declined,
            Self::Withdrawn => Outcome::Cancelled,
            Self::Rejected { .. } => Outcome::ProtocolError,
            Self::Upstream(failure) if failure.is_users && !failure.may_have_run => Outcome::Unauthenticated,
            Self::StateLost | Self::Upstream(_) => Outcome::UpstreamFailed,
        }
    }

    pub fn rule(&self) -> Option<&str> {
        match self {
            Self::RateLimited { rule, .. } | Self::Busy { rule, .. } | Self::Uncounted { rule } => rule.as_deref(),
            Self::Denied { rule, .. } => rule.as_deref(),
            Self::OverBudget { rule, .. } => Some(rule),
            _ => None,
        }
    }

    pub fn approval(&self) -> Option<&str> {
        match self {
            Self::Pending { approval, .. } | Self::Declined { approval, .. } | Self::Lapsed { approval, .. } => {
                Some(approval)
            }
            Self::AlreadySent { approval, .. } => approval.as_deref(),
            _ => None,
        }
    }

    fn wait(&self) -> Option<Duration> {
        match self {
            Self::Throttled { wait } | Self::RateLimited { wait, .. } => Some(*wait),
            Self::Uncounted { .. } => Some(TIDY_GAP),
            Self::OverBudget { wait, .. } => *wait,
            Self::Upstream(failure) => failure.retry_after,
            _ => None,
        }
    }

    /// HTTP 200 wherever a model is to read the refusal: clients hide the body of any other status, or give up.
    fn status(&self, to: &Addressee<'_>) -> StatusCode {
        let by_plan = matches!(
            self,
            Self::RateLimited { rule: None, .. } | Self::Busy { rule: None, .. } | Self::Uncounted { rule: None }
        );
        match self {
            Self::Malformed { status, .. } | Self::Unauthenticated { status, .. } => *status,
            Self::Denied { step_up: Some(_), .. } => StatusCode::FORBIDDEN,
            Self::Throttled { .. } => StatusCode::TOO_MANY_REQUESTS,
            Self::ForeignSession => StatusCode::NOT_FOUND,
            Self::Rejected { .. } => StatusCode::BAD_REQUEST,
            _ if by_plan && (to.id.is_none() || to.limited_as == LimitedAs::Http) => StatusCode::TOO_MANY_REQUESTS,
            // A client takes any error in a probe's 200 to mean "legacy", and remembers that.
            _ if to.id.is_some() && !to.is_probe => StatusCode::OK,
            Self::Denied { .. } | Self::Frozen { .. } => StatusCode::BAD_REQUEST,
            Self::Revoked => StatusCode::UNAUTHORIZED,
            Self::Upstream(_) => StatusCode::BAD_GATEWAY,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// The reply that carries `text`, this refusal's own.
    pub(super) fn reply(&self, to: &Addressee<'_>, text: &str) -> Reply {
        let status = self.status(to);
        let mut headers = HeaderMap::new();
        match self {
            Self::Rejected { error } => return Reply { status, headers, message: reply::error_text(to.id, error) },
            Self::Pending { question: Some(question), .. } => {
                return Reply { status, headers, message: question.to_string() };
            }
            _ => {}
        }
        if status == StatusCode::TOO_MANY_REQUESTS || status != StatusCode::OK && self.wait().is_some() {
            let seconds = self.wait().map_or(1, |wait| wait.as_millis().div_ceil(1000).max(1) as u64);
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        if let Self::Unauthenticated { challenge, .. } | Self::Denied { step_up: Some(challenge), .. } = self {
            headers.extend(HeaderValue::from_str(challenge).map(|value| (header::WWW_AUTHENTICATE, value)));
        }

        let unlisted = matches!(self, Self::UnknownTool { .. } | Self::Withheld);
        let mut facts =
            json!({ "code": if matches!(self, Self::UnknownTool { .. }) { Outcome::Invalid } else { self.outcome() } });
        let errors = if let Self::Invalid { errors, .. } = self { Some(json!(errors)) } else { None };
        let failure = if let Self::Upstream(failure) = self { Some(failure) } else { None };
        let may_have_run = match self {
            Self::Upstream(failure) => Some(failure.may_have_run.into()),
            Self::AlreadySent { .. } | Self::StillRunning { .. } => Some(true.into()),
            _ => None,
        };
        for (key, value) in [
            ("rule", self.rule().map(Into::into)),
            ("approval_id", self.approval().map(Into::into)),
            ("retry_after_ms", self.wait().map(|wait| (wait.as_micros().div_ceil(1000) as u64).into())),
            ("errors", errors),
            ("may_have_run", may_have_run),
            ("upstream_status", failure.and_then(|failure| Some(failure.status?.as_u16().into()))),
            ("upstream_error", failure.and_then(|failure| serde_json::from_str(failure.error.as_ref()?).ok())),
        ] {
            if let Some(value) = value {
                facts[key] = value;
            }
        }
        let meta = json!({ REFUSAL_META: facts });

        let message = match (to.id, to.tool_result) {
            (Some(id), Some(era)) if status == StatusCode::OK && !unlisted => reply::tool_error(id, era, text, meta),
            _ => {
                let code = match self {
                    Self::Malformed { code, .. } => *code,
                    Self::ForeignTask | Self::ForeignState | Self::Invalid { .. } => code::INVALID_PARAMS,
                    _ if unlisted => code::INVALID_PARAMS,
                    _ => code::REFUSED,
                };
                reply::error(to.id, code, text, Some(meta))
            }
        };
        Reply { status, headers, message }
    }
}

impl From<crate::store::Error> for Refusal {
    fn from(error: crate::store::Error) -> Self {
        Self::unavailable(error)
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Upstream(failure)
    }
}

impl From<Stopped> for Refusal {
    fn from(stopped: Stopped) -> Self {
        match stopped {
            Stopped::Frozen(freeze) => Self::Frozen { reason: freeze.reason },
            Stopped::Unknown(error) => error.into(),
        }
    }
}
