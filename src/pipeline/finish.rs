//! The one way out for every call, whether it was answered or refused.

use http::HeaderMap;

use super::call::Call;
use super::ending::{Effect, Ending, Last};
use super::exchange::Outbox;
use super::record::{Record, Recorder};
use super::refusal::Refusal;
use super::reservations::Reservations;

/// Settles the reservations, records the end, and only then replies, since the caller's next request may depend on
/// both.
pub async fn finish(
    recorder: &Recorder,
    call: &Call,
    record: &mut Record,
    reservations: &mut Reservations,
    ending: Result<Ending, Refusal>,
    client: &Outbox,
) {
    let ending = ending.unwrap_or_else(|refusal| {
        record.note_refusal(&refusal);
        call.via.findings.iter().for_each(|findings| findings.lock().refusal = Some(refusal.clone()));
        Ending::refused(call, &refusal)
    });
    match (ending.effect, ending.last.message()) {
        (Effect::NotRun, _) => reservations.rollback().await,
        (Effect::Answered { cancelled }, Some(response)) => {
            reservations.commit(response, !cancelled && !client.is_over()).await;
        }
        _ => reservations.commit_unanswered().await,
    }
    recorder.end(call, record, &ending).await;

    let permit = reservations.in_flight.take();
    match ending.last {
        Last::Reply { status, headers, message } => client.finish(status, headers, message, permit),
        Last::EmptyStream => client.open(HeaderMap::new()),
        Last::Event { event, id } => client.event(event, id, permit),
    }
}
