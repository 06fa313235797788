//! Where every request enters the journal, the metrics and the traces, whether it is sent or refused.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::call::Call;
use super::ending::Ending;
use super::inbound::Transport;
use super::refusal::{Addressee, Refusal, Reply};
use super::services::Services;
use super::trace;
use crate::audit::{self, CallId, CaptureKind, Durability, Journal, Note, Receipt};
use crate::catalog::Class;
use crate::config::Config;
use crate::mcp::{self, Method, Outcome, Summary};
use crate::message::Message;
use crate::principal::Caller;
use crate::telemetry::{Metrics, Span, Tracer};
use crate::tools::Known;
use crate::upstream::{HealthBoard, Request};

/// What the stages have found out about a call, for its record.
#[derive(Default)]
pub struct Record {
    /// The request as it was judged, if that differs from what the client sent.
    pub edited: Option<Arc<Request>>,
    pub known: Option<Arc<Known>>,
    pub class: Option<Class>,
    pub rule: Option<Arc<str>>,
    pub approval: Option<String>,
    pub approved_by: Vec<String>,
    pub notes: Vec<Note>,
    /// A rule asks for the whole request and response to be kept.
    pub capture: bool,
    /// Time spent on a person or on fetching a tool list, which is not the gateway's overhead.
    pub waited: Duration,
    stage: Stage,
    span: Option<Box<Span>>,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Unwritten,
    /// Refused by the plan. These come in floods, which would push real calls out of the capture quota.
    Limited,
    /// The journal has the request, and awaits its end.
    Begun,
}

/// What is known of a request that never became a [`Call`].
pub struct Visitor<'a> {
    /// Empty if it is not authenticated.
    pub key: &'a str,
    pub peer: Option<IpAddr>,
    /// A configured upstream's name, or empty.
    pub upstream: &'a str,
    pub summary: &'a Summary,
}

pub struct Recorder {
    journal: Journal,
    metrics: Arc<Metrics>,
    health: Arc<HealthBoard>,
    tracer: Option<Arc<Tracer>>,
}

impl Record {
    /// Refuses, or in observe mode notes that it would have.
    pub fn enforce(&mut self, call: &Call, refusal: Refusal) -> Result<(), Refusal> {
        if !call.is_observed() {
            return Err(refusal);
        }
        self.observe(refusal.outcome(), refusal.rule());
        Ok(())
    }

    /// Notes what would have stopped the call. Only the first such thing counts, as it would if enforced.
    pub fn observe(&mut self, outcome: Outcome, rule: Option<&str>) {
        if !self.notes.iter().any(|note| matches!(note, Note::Observed { .. })) {
            self.notes.push(Note::Observed { outcome, rule: rule.map(str::to_owned) });
        }
    }

    pub fn note_refusal(&mut self, refusal: &Refusal) {
        self.rule = refusal.rule().map(Into::into).or(self.rule.take());
        self.approval = refusal.approval().map(Into::into).or(self.approval.take());
        let is_limited =
            matches!(refusal, Refusal::RateLimited { .. } | Refusal::Busy { .. } | Refusal::Uncounted { .. });
        if is_limited && self.stage == Stage::Unwritten {
            self.stage = Stage::Limited;
        }
    }

    fn message<'a>(&'a self, call: &'a Call) -> Option<&'a mcp::Message> {
        self.edited.as_ref().unwrap_or(&call.request).message.as_ref()
    }

    fn is_captured(&self, call: &Call) -> bool {
        (self.capture || call.config.file.capture || call.upstream().capture)
            && !matches!(call.transport, Transport::Own)
    }

    fn entry<'a>(&'a self, call: &'a Call) -> audit::Call<'a> {
        audit::Call {
            caller: Some(call.caller()),
            claims: call.config.policy.claims_read(),
            approved_by: &self.approved_by,
            peer: call.peer,
            tool: call.subject(),
            arguments: self.message(call).and_then(mcp::Message::arguments),
            session: call.session(),
            class: self.class.filter(|_| call.method() == Method::ToolsCall),
            rule: self.rule.as_deref(),
            approval_id: self.approval.as_deref(),
            own: matches!(call.transport, Transport::Own),
            notes: &self.notes,
            ..audit::Call::new(call.id, call.time, call.key(), &call.upstream().name, call.method_name())
        }
    }
}

impl Recorder {
    pub(super) fn new(services: &Services) -> Self {
        Self {
            journal: services.journal.clone(),
            metrics: services.metrics.clone(),
            health: services.health.clone(),
            tracer: services.tracer.clone(),
        }
    }

    pub(super) fn next_id(&self) -> CallId {
        self.journal.next_id()
    }

    /// The record of a call that has just arrived.
    pub(super) fn start(&self, call: &mut Call) -> Record {
        Record { span: self.tracer.as_ref().and_then(|tracer| trace::start(tracer, call)), ..Record::default() }
    }

    /// Records a request before it is sent or acted on.
    pub(super) async fn begin(
        &self,
        call: &Call,
        record: &mut Record,
        durability: Durability,
    ) -> Result<Receipt, Refusal> {
        let written = self.journal.begin(&record.entry(call), durability, &call.config.masker);
        let receipt = written.await.map_err(Refusal::unavailable)?;
        record.stage = Stage::Begun;
        self.capture_request(call, record);
        Ok(receipt)
    }

    /// Records how a call ended. One that was never begun is recorded whole.
    pub(super) async fn end(&self, call: &Call, record: &mut Record, ending: &Ending) {
        let (duration, masker) = (call.started.elapsed(), &call.config.masker);
        let end = audit::End {
            upstream: ending.upstream_time,
            result_bytes: ending.result_bytes,
            result_id: ending.result_id.as_deref(),
            error: ending.error.as_deref(),
            ..audit::End::new(call.id, ending.outcome, duration)
        };
        if record.stage == Stage::Begun {
            self.journal.end(&end, masker);
        } else {
            self.journal.refuse(&record.entry(call), &end, masker).await;
        }
        if record.stage == Stage::Unwritten {
            self.capture_request(call, record);
        }
        // The stream that was resumed left its own request without an outcome.
        if let Some(origin) = call.resumes.as_ref().filter(|_| ending.result_bytes > 0) {
            let duration = duration + (call.time - origin.call.time()).to_std().unwrap_or_default();
            self.journal.end(&audit::End { id: origin.call, duration, upstream: None, ..end }, masker);
        }
        self.count(call, record, ending, duration);
    }

    /// Records the refusal of a request that could not be read or whose sender is unknown, and makes its reply.
    pub async fn turn_away(&self, visitor: Visitor<'_>, refusal: &Refusal, config: &Config) -> Reply {
        self.turn_away_as(None, visitor, refusal, config).await
    }

    /// As [`Self::turn_away`], naming the caller's owner and groups if they are known.
    pub async fn turn_away_as(
        &self,
        caller: Option<&Caller>,
        visitor: Visitor<'_>,
        refusal: &Refusal,
        config: &Config,
    ) -> Reply {
        let Visitor { key, peer, upstream, summary } = visitor;
        let (id, method) = (self.journal.next_id(), summary.method.as_deref().unwrap_or_default());
        let name = summary.subject.as_deref().or(summary.method.as_deref()).unwrap_or("the request");
        let (cause, outcome) = (refusal.cause(name), refusal.outcome());
        let entry = audit::Call {
            caller,
            peer,
            tool: summary.subject.as_deref(),
            arguments: summary.arguments.as_deref(),
            ..audit::Call::new(id, id.time(), key, upstream, method)
        };
        let end = audit::End { error: Some(&cause), ..audit::End::new(id, outcome, Duration::ZERO) };
        self.journal.refuse(&entry, &end, &config.masker).await;
        let method = Method::of(method);
        self.metrics.calls.with_label_values(&[upstream, method.as_str(), "", outcome.as_str()]).inc();
        let (id, is_probe) = (summary.id.as_deref(), method == Method::Discover);
        refusal.reply(
            &Addressee { id, tool_result: None, is_probe, limited_as: config.file.limited_as },
            &refusal.text(name),
        )
    }

    /// Keeps the upstream's whole response, if the call is captured.
    pub(super) async fn capture_response(&self, call: &Call, record: &Record, response: &Message) {
        if record.is_captured(call) {
            let text = Box::pin(response.load(audit::MAX_CAPTURE)).await.unwrap_or_default();
            let id = call.resumes.as_ref().map_or(call.id, |origin| origin.call);
            self.journal.capture(id, CaptureKind::Response, &call.upstream().name, &text, &call.config.masker);
        }
    }

    /// Keeps a whole tool list, if any of the upstream's calls may be captured.
    pub(super) fn capture_tools<'a>(&self, call: &Call, tools: impl Iterator<Item = &'a str>) {
        if call.config.file.capture || call.upstream().capture || call.config.policy.captures_any() {
            let text = format!(r#"{{"tools":[{}]}}"#, tools.collect::<Vec<_>>().join(","));
            self.journal.capture(
                self.next_id(),
                CaptureKind::ToolList,
                &call.upstream().name,
                &text,
                &call.config.masker,
            );
        }
    }

    fn capture_request(&self, call: &Call, record: &Record) {
        if let Some(message) = record.message(call).filter(|_| record.is_captured(call)) {
            self.journal.capture(
                call.id,
                CaptureKind::Request,
                &call.upstream().name,
                message.text(),
                &call.config.masker,
            );
        }
    }

    fn count(&self, call: &Call, record: &mut Record, ending: &Ending, duration: Duration) {
        let (metrics, upstream) = (&self.metrics, call.upstream().name.as_str());
        let known = record.known.as_deref().filter(|_| call.method() == Method::ToolsCall);
        let tool = known.map_or("", |known| known.label.get_or_init(|| metrics.tool_label(&known.tool.name)));
        metrics.calls.with_label_values(&[upstream, call.method().as_str(), tool, ending.outcome.as_str()]).inc();
        if let (Outcome::UpstreamFailed, Some(error)) = (ending.outcome, &ending.error) {
            self.health.note_failure(upstream, &call.config.masker.text(error));
        }
        if let Some(time) = ending.upstream_time {
            self.health.note_response(upstream);
            metrics.upstream_time.with_label_values(&[upstream]).observe(time.as_secs_f64());
            metrics.overhead.observe(duration.saturating_sub(time + record.waited).as_secs_f64());
        }
        if ending.result_id.is_some() {
            metrics.cuts.with_label_values(&[upstream]).inc();
        }
        if let (Some(tracer), Some(mut span)) = (&self.tracer, record.span.take()) {
            trace::describe(&mut span, call, tool, ending);
            tracer.end_span(span, duration);
        }
    }
}
