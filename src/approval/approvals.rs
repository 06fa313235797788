//! Where a call that needs approval comes, and waits.

use std::sync::Arc;
use std::time::Duration;

use super::record::{Approval, Denial, Need, SPENT_FOR, Spent, State, Status};
use super::rows::{self, Edit};
use super::scope::Places;
use super::{grants, preview};
use crate::audit::Journal;
use crate::catalog::Class;
use crate::clock::Clock;
use crate::policy::class::Disk;
use crate::principal::Caller;
use crate::store::{self, Error, Result, Store, Topic, Tx, Waiter, Waiting, args, row_id};
use crate::text;
use crate::units::{Time, later};

/// Open approvals of all keys together, and the bytes of their arguments.
const MAX_OPEN: i64 = 50_000;
const MAX_BYTES: i64 = 2 << 30;
const MAX_MIB_PER_KEY: u32 = 64;
const MAX_DESCRIPTION: usize = 4096;
const MAX_PREVIEW: usize = 2048;

/// A call that needs approval.
#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub caller: &'a Caller,
    pub upstream: &'a str,
    pub tool: &'a str,
    pub description: Option<&'a str>,
    pub class: Class,
    pub tool_digest: [u8; 32],
    pub arguments_digest: [u8; 32],
    /// The whole JSON, unmasked.
    pub arguments: &'a str,
    /// The same with secrets masked. Its start is kept for notifications and for lists of ended approvals.
    pub masked: &'a str,
    pub need: &'a Need,
    pub expire: Duration,
    /// The most open approvals that the key may have.
    pub max_pending: u32,
}

pub enum Entered {
    Ticket(Ticket),
    /// A grant lets the call through, and has one call less.
    Granted {
        grant_id: String,
        /// The people who gave it.
        approved_by: Vec<String>,
    },
    /// An identical call was denied a moment ago.
    Declined {
        approval_id: String,
        denial: Denial,
    },
    Spent(Spent),
    /// The key has `max` of `what` open already.
    TooMany {
        max: u32,
        what: &'static str,
    },
}

/// One call's interest in an approval. Dropping it leaves the approval as it is.
pub struct Ticket {
    pub id: String,
    /// Whether this call opened the approval, and did not join it.
    pub is_new: bool,
    pub expires: Time,
    /// Whether the person at the client should be asked, and has not yet said yes.
    pub asks_user: bool,
    pub ran_before: Option<Time>,
    /// As it stood when the call entered.
    pub(super) approval: Box<Approval>,
    pub(super) clock: Clock,
    pub(super) waiter: Waiter<Status>,
}

impl Ticket {
    /// Waits until the approval is no longer pending. Cancel-safe, and makes no query.
    pub async fn decided(&self) -> Status {
        let decided = self.waiter.until(|status| *status != Status::Pending);
        tokio::select! {
            _ = decided => {}
            () = self.clock.sleep_until(self.expires) => {}
        }
        self.status()
    }

    /// The approval's status as this process last heard it.
    pub fn status(&self) -> Status {
        match self.waiter.status() {
            Status::Pending | Status::Approved if self.clock.now() >= self.expires => Status::Expired,
            status => status,
        }
    }
}

/// The approvals and grants of every process that shares the store.
#[derive(Clone)]
pub struct Approvals {
    pub(crate) store: Store,
    pub(crate) journal: Journal,
    pub(crate) clock: Clock,
    pub(super) waiting: Arc<Waiting<Status>>,
}

impl Approvals {
    /// A gateway also spawns [`Self::keep_tidy`].
    pub fn new(store: &Store, journal: &Journal, clock: &Clock) -> Self {
        let changed = "SELECT id, revision, state, body FROM approvals WHERE revision > $1";
        let waiting = Waiting::new(store, Topic::Approvals, changed, |row| Ok(rows::approval(row)?.status()));
        Self { store: store.clone(), journal: journal.clone(), clock: clock.clone(), waiting }
    }

    /// Opens an approval for the call, or joins the one that an identical call opened. `now` is when the call
    /// reached the gateway: one that came before an identical call's outcome was delivered is a retry of that call.
    /// `disk` is that of a local child, where previews and scopes look up the files that the call names.
    pub async fn enter(&self, request: Request<'_>, disk: Option<&dyn Disk>, now: Time) -> Result<Entered> {
        let Request { caller, upstream, tool, tool_digest, arguments_digest, .. } = &request;
        let binding =
            row_id(&[caller.key.as_bytes(), upstream.as_bytes(), tool.as_bytes(), tool_digest, arguments_digest]);
        // Whoever shows the approval reads the file, and on a shared store that may be another machine.
        let file =
            disk.filter(|_| !self.store.is_shared()).and_then(|disk| preview::local_file(request.arguments, disk));
        let places = disk.map(|disk| Places::of(tool, request.arguments, disk)).unwrap_or_default();
        // Nothing here releases a call but a grant, so a burst of held calls need not wait for the disk.
        let mut edit = self.edit_in(self.store.write().await?).await?;
        let sql = "SELECT state, body FROM approvals WHERE binding = $1 ORDER BY place DESC LIMIT 1";
        let last = edit.tx.one(sql, args![binding]).await?.map(|mut row| rows::approval(&mut row)).transpose()?;
        let ran_before = last.as_ref().and_then(Approval::last_ran).filter(|ran| now < *ran + SPENT_FOR);
        if let Some(last) = last.filter(|last| now < last.answers_until()) {
            return match last.status() {
                Status::Declined(denial) => Ok(Entered::Declined { approval_id: last.id, denial }),
                Status::Spent(spent) => Ok(Entered::Spent(spent)),
                _ => self.join(edit, last, request.need, now).await,
            };
        }
        let new = Approval { ran_before, file, places, ..opened(&request, now)? };
        if let Some(grant) = grants::use_one(&mut edit.tx, &new, request.arguments, now).await? {
            let approved_by = grant.givers();
            return edit.commit().await.map(|()| Entered::Granted { grant_id: grant.id, approved_by });
        }
        let (of_key, of_all) = edit.insert(&new, &binding, request.arguments).await?;
        if of_key.entries > request.max_pending.into() {
            return Ok(Entered::TooMany { max: request.max_pending, what: "open approvals" });
        }
        if of_key.bytes > i64::from(MAX_MIB_PER_KEY) << 20 {
            return Ok(Entered::TooMany { max: MAX_MIB_PER_KEY, what: "MiB of arguments in open approvals" });
        }
        if of_all.entries > MAX_OPEN || of_all.bytes > MAX_BYTES {
            return Err(Error::Full(format!("it holds {MAX_OPEN} open approvals, or 2 GiB of their arguments")));
        }
        let ticket = self.ticket(&new, true);
        self.waiting.tell(&new.id, edit.revision, Status::Pending);
        edit.commit().await.map(|()| Entered::Ticket(ticket))
    }

    pub(super) async fn edit(&self) -> Result<Edit<'_>> {
        self.edit_in(self.store.change(Topic::Approvals).await?).await
    }

    pub(super) async fn edit_in(&self, tx: Tx) -> Result<Edit<'_>> {
        Edit::begin(tx, &self.waiting).await
    }

    async fn join(&self, mut edit: Edit<'_>, mut approval: Approval, need: &Need, now: Time) -> Result<Entered> {
        let stored = self.ticket(&approval, false);
        // This process may not have heard yet of the state that was just read.
        self.waiting.tell(&approval.id, edit.revision - 1, approval.status());
        if !edit.require(&mut approval, need, now).await? {
            return Ok(Entered::Ticket(stored));
        }
        let ticket = self.ticket(&approval, false);
        edit.commit().await.map(|()| Entered::Ticket(ticket))
    }

    fn ticket(&self, approval: &Approval, is_new: bool) -> Ticket {
        Ticket {
            id: approval.id.clone(),
            is_new,
            expires: approval.expires,
            asks_user: approval.need.asks_user() && approval.votes.is_empty(),
            ran_before: approval.ran_before,
            approval: approval.clone().into(),
            clock: self.clock.clone(),
            waiter: self.waiting.on(&approval.id, approval.status()),
        }
    }
}

fn opened(request: &Request<'_>, now: Time) -> Result<Approval> {
    Ok(Approval {
        id: store::random_id("ap_")?,
        state: State::Pending,
        key: request.caller.key.clone(),
        owner: request.caller.person().to_owned(),
        groups: request.caller.groups.clone(),
        upstream: request.upstream.to_owned(),
        tool: request.tool.to_owned(),
        tool_digest: hex::encode(request.tool_digest),
        description: request.description.map(|description| text::clip(description, MAX_DESCRIPTION).into_owned()),
        class: request.class,
        preview: text::clip(request.masked, MAX_PREVIEW).into_owned(),
        need: request.need.clone(),
        votes: Vec::new(),
        grant: None,
        gave: None,
        file: None,
        places: Places::default(),
        denial: None,
        call_id: None,
        ran_before: None,
        opened: now,
        expires: later(now, request.expire),
        since: now,
    })
}
