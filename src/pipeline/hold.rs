//! Holding a call while it waits for a person, or for an identical call that is running.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderMap;
use tokio::sync::broadcast;

use super::admit::{Admission, Admitted};
use super::ask::Question;
use super::call::Call;
use super::exchange::Outbox;
use super::halt::Wait;
use super::interrupts::{Shutdown, maybe};
use super::open_requests::OpenRequest;
use super::progress::{ApprovalState, User};
use super::record::Record;
use super::refusal::Refusal;
use super::reservations::Reservations;
use super::services::{ConsoleAddress, Services};
use crate::approval::Unanswered;
use crate::clock::Clock;
use crate::dedupe::{Duplicate, Running};
use crate::limit::{Freezes, Space};
use crate::mcp::{Method, meta, reply};
use crate::message::Message;
use crate::telemetry::{Counted, Metrics};

/// How often a held call reports progress, if its client asked for any.
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

pub struct Holder {
    clock: Clock,
    admission: Arc<Admission>,
    freezes: Freezes,
    console: ConsoleAddress,
    metrics: Arc<Metrics>,
    unasked: broadcast::Sender<String>,
    shutdown: Shutdown,
}

impl Holder {
    pub fn new(services: &Services, admission: &Arc<Admission>, shutdown: &Shutdown) -> Self {
        Self {
            clock: services.clock.clone(),
            admission: admission.clone(),
            freezes: services.freezes.clone(),
            console: services.console.clone(),
            metrics: services.metrics.clone(),
            unasked: services.unasked.clone(),
            shutdown: shutdown.clone(),
        }
    }

    /// Returns when the call should be judged again. Refuses it if its time is up or its caller has left.
    pub async fn hold(
        &self,
        admitted: &mut Admitted<'_>,
        wait: Wait,
        approval: &mut ApprovalState,
        record: &mut Record,
        reservations: &mut Reservations,
        client: &Outbox,
    ) -> Result<(), Refusal> {
        if matches!(wait, Wait::Nothing) {
            return Ok(());
        }
        admitted.release_read_buffer();
        let (call, paused) = (&*admitted.call, Instant::now());
        // A held call counts among its key's held calls, and not among its requests in flight.
        let max = call.config.plan(&call.caller().plan).held;
        let _held = (
            self.admission.permit(Space::Holds, call.key(), "calls held at once", max)?,
            Counted::new(&self.metrics.held),
        );
        reservations.in_flight = None;
        client.open(HeaderMap::new());

        let waiting = async {
            match wait {
                Wait::Approval { question, freezes } => {
                    self.for_approval(call, approval, question, freezes, client).await
                }
                Wait::Duplicate { running, detach_after } => self.for_duplicate(call, *running, detach_after).await,
                Wait::Nothing => Ok(()),
            }
        };
        let mut progress = None;
        tokio::select! {
            biased;
            () = client.gone() => Err(Refusal::Withdrawn),
            () = maybe(call.open.as_ref().map(OpenRequest::cancelled)) => Err(Refusal::Withdrawn),
            () = call.identity().revoked.cancelled() => Err(Refusal::Revoked),
            waited = waiting => waited,
            () = report_progress(call, client, &mut progress) => Ok(()),
        }?;
        record.waited += paused.elapsed();
        reservations.in_flight = Some(self.admission.limit_concurrency(call)?);
        admitted.call.progress_sent = progress.or(call.progress_sent);
        Ok(())
    }

    async fn for_approval(
        &self,
        call: &Call,
        approval: &mut ApprovalState,
        mut question: Option<Box<Question>>,
        freezes: bool,
        client: &Outbox,
    ) -> Result<(), Refusal> {
        let Some(ticket) = approval.opened().map(|opened| &opened.ticket) else { return Ok(()) };
        match &question {
            Some(question) => client.message(question.request.clone()),
            None => _ = self.unasked.send(ticket.id.clone()),
        }
        tokio::select! {
            biased;
            () = self.shutdown.draining.cancelled() => {}
            freeze = self.freezes.until_frozen(call.caller(), &call.upstream().name), if freezes => {
                return Err(Refusal::Frozen { reason: freeze.reason });
            }
            status = ticket.decided() => {
                question.and_then(|question| question.withdrawal()).into_iter().for_each(|it| client.message(it));
                approval.follow(&status);
                return Ok(());
            }
            () = self.clock.sleep_until(call.time + call.config.file.approvals.hold.0) => {}
            unanswered = maybe(question.as_deref_mut().map(Question::unanswered)) => match unanswered {
                Unanswered::Unable => return Ok(()),
                Unanswered::Dismissed => approval.user = User::Dismissed,
            },
        }
        Err(approval.pending(call, &self.console, self.clock.now(), None))
    }

    async fn for_duplicate(
        &self,
        call: &Call,
        running: Running,
        detach_after: Option<Duration>,
    ) -> Result<(), Refusal> {
        let deadline = call.started + detach_after.unwrap_or(call.config.file.approvals.hold.0);
        let still_running = Refusal::StillRunning { call: running.call_id.clone() };
        match self.shutdown.draining.run_until_cancelled(running.ended(deadline.into())).await.transpose()? {
            None | Some(Some(Duplicate::Running(_))) => Err(still_running),
            Some(_) => Ok(()),
        }
    }
}

/// Never resolves. `sent` gets the last value that was reported.
async fn report_progress(call: &Call, client: &Outbox, sent: &mut Option<f64>) {
    let Some(token) = call.at(&["params", "_meta", meta::PROGRESS]) else { return std::future::pending().await };
    loop {
        tokio::time::sleep(PROGRESS_EVERY).await;
        client.room().await;
        // Progress must rise, and the upstream may go on to count from one under the same token.
        let progress = sent.insert(call.started.elapsed().as_secs() as f64 / 1e6);
        let params = format!(r#"{{"progressToken":{token},"progress":{progress},"message":"Held by Tidegate"}}"#);
        client.message(Message::from_text(reply::request(None, Method::Progress.as_str(), &params)));
    }
}
