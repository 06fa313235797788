//! Connecting: gives a call its caller's identity and own credential, where the upstream takes them.

mod sessions;
mod stand_in;

use std::sync::Arc;
use std::time::Instant;

use self::sessions::Sessions;
pub use self::stand_in::{CONNECT_TOOL, StandIn};
use super::admit::{Admission, Admitted};
use super::call::Call;
use super::continuation::RESPONSES;
use super::exchange::Outbox;
use super::halt::Halt;
use super::record::{Record, Recorder};
use super::route::{Routed, Router};
use super::services::Services;
use crate::mcp::Method;
use crate::principal::OPERATOR;
use crate::upstream::personal::{Personals, Sender};
use crate::upstream::vault::Account;
use crate::upstream::{Failure, Link};
use crate::wire::json::{self, Members};

pub struct Connector {
    pub personals: Personals,
    pub stand_in: StandIn,
    sessions: Sessions,
}

impl Connector {
    pub(super) fn new(
        services: &Services,
        admission: &Admission,
        recorder: &Arc<Recorder>,
        shutdown: &super::interrupts::Shutdown,
    ) -> Self {
        Self {
            personals: services.personals.clone(),
            stand_in: StandIn::new(services, shutdown),
            sessions: Sessions::new(services, admission, recorder),
        }
    }

    /// Routes the call. One whose user has not connected halts with a failure that the [`StandIn`] answers.
    pub(super) async fn connect<'a>(
        &self,
        router: &Router,
        admitted: &'a mut Admitted<'_>,
        record: &mut Record,
        client: &Outbox,
    ) -> Result<Routed<'a>, Halt> {
        let Routed { link, routes, .. } = router.route(admitted)?;
        if admitted.call.upstream().per_caller.is_some() {
            Box::pin(self.personalize(admitted.call, &link, record, client)).await?;
        }
        Ok(Routed { call: admitted.call, link, routes })
    }

    async fn personalize(
        &self,
        call: &mut Call,
        link: &Link,
        record: &mut Record,
        client: &Outbox,
    ) -> Result<(), Halt> {
        let upstream = call.upstream().clone();
        let Some(settings) = &upstream.per_caller else { return Ok(()) };
        let mut connection = None;
        // The person at this machine has no page to connect on, and signs in with `tidegate login`.
        if upstream.needs_connection() && !call.config.laptop && call.key() != OPERATOR {
            let account = Account::new(call.caller(), &upstream);
            sessions::read(call)?;
            self.await_connection(call, &account, record, client).await;
            call.connection = self.personals.vault.find(&account).await?;
            let found = call.connection.clone();
            connection = Some(found.ok_or_else(|| Failure::of_user("the user has not connected their account"))?);
        }
        let (config, caller, headers) = (&call.config, call.caller(), call.headers());
        let sender = Sender { config, upstream: &upstream, caller, headers, connection: connection.clone() };
        let personal = self.personals.get(sender, settings).await?;
        call.config.masker = personal.masker.clone();
        Arc::make_mut(&mut call.request).personal = Some(personal);
        let Some(connection) = connection else { return Ok(()) };
        if call.method() == Method::ToolsCall && call.subject() == Some(CONNECT_TOOL) {
            // The tool is on offer also while the upstream turns the user's credential down.
            self.sessions.check_credential(call, link, &connection).await?;
            return Err(stand_in::connected(call, client).into());
        }
        Ok(self.sessions.attach(call, link, &connection).await?)
    }

    /// Takes a modern client's answer to our link off its retry. If its user has gone to connect, this waits for them.
    async fn await_connection(&self, call: &mut Call, account: &Account, record: &mut Record, client: &Outbox) {
        let answers = call.at(&RESPONSES).and_then(Members::of).unwrap_or_default();
        let ours = answers.iter().find_map(|(key, answer)| Some((key.strip_prefix(CONNECT_TOOL)?, answer)));
        let Some((old, answer)) = ours.map(|(old, answer)| (old.trim_start_matches('_').to_owned(), answer)) else {
            return;
        };
        let has_gone = json::at(answer, &["action"]) == Some("\"accept\"");
        drop(answers);
        if let Some(message) = call.message().and_then(|message| message.with(&RESPONSES, None)) {
            call.request = Arc::new(call.request.with_message(message));
        }
        call.has_had_link = true;
        if has_gone {
            let (paused, hold) = (Instant::now(), call.config.file.approvals.hold.0);
            let _ = tokio::time::timeout(hold, self.stand_in.until_connected(call, account, &old, client)).await;
            record.waited += paused.elapsed();
        }
    }
}
