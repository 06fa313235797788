//! The mixed load. A call may fail in any way while things break, but an answer must be its own.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::pressure::pending;
use crate::rig::fixture::{DELETE, PAY, READ, WRITE};
use crate::rig::{Call, Client, Endpoint, Era, Expect, Gateway, Reply, fresh_tag, run, until};

/// No fault lasts this long, so a call that does has been left hanging.
const HANG: Duration = Duration::from_secs(20);
/// The endpoint that merges every upstream.
pub const MERGED: &str = "all";

/// One connection, and how it calls.
struct Caller {
    endpoint: Endpoint,
    call: Call,
    pause: Duration,
    /// Calls that got their result.
    served: Cell<usize>,
}

impl Caller {
    fn upstream(&self) -> &str {
        self.call.tool.split_once("__").map_or(self.endpoint.upstream, |(upstream, _)| upstream)
    }
}

pub struct Traffic {
    callers: Vec<Caller>,
    folder: PathBuf,
    /// The held call that every caller of `DELETE` is racing to retry.
    contested: RefCell<String>,
    /// The tags of the calls that the approver said yes to, which it does once for each.
    pub approved: RefCell<HashSet<String>>,
    /// Held while the approver has the store open.
    pub approving: Mutex<()>,
    /// How calls ended, with counts.
    pub endings: RefCell<BTreeMap<String, usize>>,
}

impl Traffic {
    pub async fn new(gateway: &Gateway) -> Result<Self> {
        let small = Call::SMALL;
        let keys = try_join_all([gateway.endpoint(&[]), gateway.endpoint(&[])]).await?;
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
        for (upstream, era) in [("old", Era::Modern), ("old-child", Era::Modern), ("new", Era::Legacy)] {
            add(&keys[0], upstream, era, small, 10);
            add(&keys[1], upstream, era, Call { bytes: 200_000, reply: Reply::Sse, ..small }, 400);
            add(&keys[1], upstream, era, Call { tool: PAY, ..small }, 100);
        }
        for era in [Era::Modern, Era::Legacy] {
            let merged = |upstream, tool| Call { tool: format!("{upstream}__{tool}").leak(), ..small };
            for (upstream, tool) in [("main", READ), ("child", READ), ("old", PAY), ("new", PAY)] {
                add(&keys[1], MERGED, era, merged(upstream, tool), 50);
            }
            add(&keys[0], MERGED, era, merged("main", DELETE), 50);
        }
        let (folder, contested) = (gateway.folder().to_owned(), fresh_tag().into());
        let (approved, approving, endings) = Default::default();
        Ok(Self { callers, folder, contested, approved, approving, endings })
    }

    /// Keeps the load up until `work` is done, and then drops every connection, whatever it was doing.
    pub async fn during(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        // Unordered, so that one caller's error does not wait behind the callers before it.
        let callers: FuturesUnordered<_> = self.callers.iter().map(|caller| self.keep_calling(caller)).collect();
        tokio::select! {
            done = work => done,
            failed = self.approve() => failed,
            failed = callers.try_collect() => failed,
        }
    }

    /// Waits until every caller of these upstreams that no budget or approval holds back has had another result.
    pub async fn recovered(&self, is_up: impl Fn(&str) -> bool) -> Result<()> {
        let is_held_back = |caller: &Caller| [WRITE, DELETE].iter().any(|tool| caller.call.tool.ends_with(tool));
        let callers: Vec<_> = self.callers.iter().filter(|it| is_up(it.upstream()) && !is_held_back(it)).collect();
        callers.iter().for_each(|caller| caller.served.set(0));
        for Caller { endpoint: Endpoint { upstream, era, .. }, call, served, .. } in callers {
            until(&format!("a result from `{upstream}` for {era:?} {call:?}"), async || Ok(served.get() > 0)).await?;
        }
        Ok(())
    }

    async fn keep_calling(&self, caller: &Caller) -> Result<()> {
        let mut connected = None;
        loop {
            sleep(caller.pause).await;
            let tag = if caller.call.tool.ends_with(DELETE) { self.contested.borrow().clone() } else { fresh_tag() };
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
                            Call { tool, .. } if tool.ends_with(DELETE) => Expect::Content,
                            // This server's results are legacy ones, and only a modern client gets them marked.
                            _ if caller.endpoint.era == Era::Legacy && caller.upstream() == "old" => Expect::Content,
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
            let approving = self.approving.lock().await;
            for (id, tag) in pending(Gateway::cli_in(&self.folder)).await? {
                // Noted first: the call may run before the command has returned.
                let verdict = if self.approved.borrow_mut().insert(tag) { "approve" } else { "deny" };
                // It fails if the approval has ended meanwhile.
                _ = run(Gateway::cli_in(&self.folder).args(["approvals", verdict, &id])).await;
            }
            drop(approving);
            sleep(Duration::from_millis(200)).await;
            self.contested.replace(fresh_tag());
        }
    }
}
