//! The mixed load. A call may fail in any way while things break, but an answer must be its own.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use super::stage::Stage;
use crate::pressure::pending;
use crate::rig::fixture::{DELETE, PAY, WRITE};
use crate::rig::{Call, Client, Endpoint, Era, Expect, Gateway, Reply, fresh_tag, run, until};

/// No fault lasts this long, so a call that does has been left hanging.
const HANG: Duration = Duration::from_secs(20);

/// One connection, and how it calls.
struct Caller {
    endpoint: Endpoint,
    call: Call,
    pause: Duration,
    /// Calls that got their result.
    served: Cell<usize>,
}

pub struct Traffic {
    callers: Vec<Caller>,
    folder: PathBuf,
    /// The held call that every caller of `DELETE` is racing to retry.
    contested: RefCell<String>,
    /// The tags of the calls that the approver said yes to, which it does once for each.
    pub approved: RefCell<HashSet<String>>,
    /// How calls ended, with counts.
    pub endings: RefCell<BTreeMap<String, usize>>,
}

impl Traffic {
    pub async fn new(stage: &Stage) -> Result<Self> {
        let small = Call::SMALL;
        let keys = try_join_all([stage.gateway.endpoint(&[]), stage.gateway.endpoint(&[])]).await?;
        let mut callers = Vec::new();
        let mut add = |key: &Endpoint, upstream, era, call, pause| {
            let endpoint = Endpoint { upstream, era, ..key.clone() };
            callers.push(Caller { endpoint, call, pause: Duration::from_millis(pause), served: Cell::new(0) });
        };
        for key in &keys {
            for (upstream, era) in ["main", "child"].into_iter().flat_map(|it| [(it, Era::Modern), (it, Era::Legacy)]) {
                add(key, upstream, era, small, 5);
                add(key, upstream, era, Call { bytes: 16_000, reply: Reply::Sse, ..small }, 20);
                add(key, upstream, era, Call { bytes: 200_000, ..small }, 200);
                add(key, upstream, era, Call { tool: PAY, ..small }, 50);
            }
            for era in [Era::Modern, Era::Legacy] {
                add(key, "main", era, Call { tool: WRITE, ..small }, 200);
                add(&keys[0], "main", era, Call { tool: DELETE, ..small }, 50);
            }
        }
        let (folder, contested) = (stage.gateway.folder().to_owned(), fresh_tag().into());
        Ok(Self { callers, folder, contested, approved: RefCell::default(), endings: RefCell::default() })
    }

    /// Keeps the load up until `work` is done, and then drops every connection, whatever it was doing.
    pub async fn during(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        tokio::select! {
            done = work => done,
            failed = self.approve() => failed,
            failed = try_join_all(self.callers.iter().map(|caller| self.keep_calling(caller))) => failed.map(drop),
        }
    }

    /// Waits until every caller that no budget or approval holds back has had another result.
    pub async fn recovered(&self) -> Result<()> {
        for caller in self.callers.iter().filter(|caller| ![WRITE, DELETE].contains(&caller.call.tool)) {
            caller.served.set(0);
        }
        for Caller { endpoint: Endpoint { upstream, era, .. }, call, served, .. } in &self.callers {
            let is_served = async || Ok(served.get() > 0 || [WRITE, DELETE].contains(&call.tool));
            until(&format!("a result from `{upstream}` for {era:?} {call:?}"), is_served).await?;
        }
        Ok(())
    }

    async fn keep_calling(&self, caller: &Caller) -> Result<()> {
        let mut connected = None;
        loop {
            sleep(caller.pause).await;
            let tag = if caller.call.tool == DELETE { self.contested.borrow().clone() } else { fresh_tag() };
            let attempt = async {
                let mut client = match connected.take() {
                    Some(client) => client,
                    None => Client::connect(&caller.endpoint, caller.call).await?,
                };
                anyhow::Ok((client.send(tag.clone()).await?, client))
            };
            let attempt =
                timeout(HANG, attempt).await.with_context(|| format!("{:?} was left hanging", caller.call))?;
            let ending = match attempt {
                Ok((answer, client)) => {
                    connected = Some(client);
                    let failure = answer.failure()?;
                    if failure.is_none() {
                        let expect = match caller.call {
                            Call { tool: DELETE, .. } => Expect::Content,
                            Call { bytes: 100_000.., .. } => Expect::Shortened,
                            _ => Expect::Untouched,
                        };
                        answer.check(&caller.call, expect)?;
                        caller.served.update(|count| count + 1);
                    }
                    failure.unwrap_or("ok".into())
                }
                Err(_) => "disconnected".into(),
            };
            *self.endings.borrow_mut().entry(ending).or_default() += 1;
        }
    }

    async fn approve(&self) -> Result<()> {
        loop {
            sleep(Duration::from_millis(200)).await;
            for (id, tag) in pending(Gateway::cli_in(&self.folder)).await? {
                // Noted first: the call may run before the command has returned.
                let verdict = if self.approved.borrow_mut().insert(tag) { "approve" } else { "deny" };
                // It fails if the approval has ended meanwhile.
                _ = run(Gateway::cli_in(&self.folder).args(["approvals", verdict, &id])).await;
            }
            sleep(Duration::from_millis(200)).await;
            self.contested.replace(fresh_tag());
        }
    }
}
