//! What pages and the API read beside actions: the audit log, single approvals and their counts, and upstreams' health.
//!
//! Each function takes who is asking and leaves out what they may not see. No other file of the console opens the log
//! or the approvals, so a page can't forget to narrow its reads.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::background::Built;
use super::chart::Traffic;
use super::filter::Filter;
use super::problem::{Problem, Result};
use super::state::Console;
use crate::analysis::Recording;
use crate::analysis::report::{self, Report};
use crate::approval::{self, Shown};
use crate::audit::{Entry, Log, Query, Row};
use crate::principal::Who;
use crate::units::Time;
use crate::upstream::Health;

const TURN_WITHIN: Duration = Duration::from_secs(10);
/// How long a page searches the log before it shows what it has found, and how far back it has come.
pub const SEARCH_FOR: Duration = Duration::from_millis(150);

/// The log as one person may see it.
pub struct SeenLog {
    log: Log,
    who: Who,
}

/// Entries, newest first.
#[derive(Default, Serialize)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// The `until` of the next page, if there is one.
    pub older: Option<Time>,
    /// Whether the time for searching ran out before the page was full.
    #[serde(skip)]
    pub is_short: bool,
}

#[derive(Serialize)]
pub struct UpstreamStatus {
    pub name: String,
    /// The paths that serve it, its own first.
    pub endpoints: Vec<String>,
    #[serde(flatten)]
    pub health: Health,
}

impl SeenLog {
    /// Visits the entries that match, newest first. If `within` runs out, gives the time that it had come back to.
    pub fn search(
        &self,
        query: Query,
        within: Option<Duration>,
        visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> io::Result<Option<Time>> {
        let query = query.seen_by(&self.who);
        match within {
            Some(within) => self.log.search(&query, Instant::now() + within, visit),
            None => self.log.newest_first(&query, visit).map(|()| None),
        }
    }

    /// A page never ends inside one instant, so that `until` skips nothing.
    fn page(&self, query: Query, size: usize, within: Option<Duration>) -> io::Result<Page> {
        let mut page = Page::default();
        let reached = self.search(query, within, |entry| {
            let last = page.entries.last().map(Entry::time);
            if page.entries.len() >= size && last.is_some_and(|last| entry.time() < last) {
                page.older = last;
                return ControlFlow::Break(());
            }
            page.entries.push(entry);
            ControlFlow::Continue(())
        })?;
        Ok(if page.older.is_none() { Page { older: reached, is_short: reached.is_some(), ..page } } else { page })
    }
}

impl Console {
    /// Runs `read` off the workers, once it has a turn.
    pub(super) async fn read_log<T: Send + 'static>(
        &self,
        who: &Who,
        read: impl FnOnce(SeenLog) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = tokio::time::timeout(TURN_WITHIN, self.readers.clone().acquire_owned()).await;
        let turn = turn.map_err(|_| Problem::unavailable("others are reading the audit log; try again shortly"))?;
        let log = self.log(who);
        let reading = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            read(log)
        });
        Ok(reading.await.map_err(io::Error::from)??)
    }

    fn log(&self, who: &Who) -> SeenLog {
        SeenLog { log: Log::new(&self.gateway.config().state, &self.gateway.services().store), who: who.clone() }
    }

    pub(super) async fn log_page(&self, who: &Who, filter: &Filter, within: Option<Duration>) -> Result<Page> {
        let (query, size) = (filter.query()?, filter.page_size()?);
        self.read_log(who, move |log| log.page(query, size, within)).await
    }

    pub(super) async fn newest_call(&self, who: &Who, query: Query, within: Option<Duration>) -> Result<Option<Row>> {
        self.read_log(who, move |log| {
            let mut found = None;
            log.search(query, within, |entry| {
                found = entry.into_call();
                ControlFlow::Break(())
            })?;
            Ok(found)
        })
        .await
    }

    pub(super) async fn call(&self, who: &Who, id: &str) -> Result<Row> {
        let query = Query { id: Some(id.parse().map_err(Problem::missing)?), ..Query::default() };
        let found = self.newest_call(who, query, None).await?;
        found.ok_or_else(|| Problem::missing(format!("the audit log has no call {id}")))
    }

    /// The tool calls of the last `span`. `None` while they are being counted for the first time.
    pub(super) async fn traffic(&self, who: &Who, span: Duration) -> Result<Option<Arc<Built<Traffic>>>> {
        let log = self.log(who);
        let count = move || {
            let mut traffic = Traffic::new(chrono::Utc::now(), span);
            log.search(Query { since: Some(traffic.from), events: true, ..Query::default() }, None, |entry| {
                traffic.add(&entry);
                ControlFlow::Continue(())
            })?;
            Ok(traffic)
        };
        self.traffic.get(format!("{span:?} {:?}", who.view), count).await
    }

    /// The report on the last `span`. `None` while it is being built for the first time.
    pub(super) async fn report(&self, who: &Who, span: Duration) -> Result<Option<Arc<Built<Report>>>> {
        let recording = Recording::Journal(self.log(who).log, self.gateway.config().state.clone());
        let query = Query { since: Some(chrono::Utc::now() - span), ..Query::default() }.seen_by(who);
        let build = move || Report::build(&recording, &query, report::SLOW, |_| ());
        self.reports.get(format!("{span:?} {:?}", who.view), build).await
    }

    pub(super) fn upstreams(&self, who: &Who) -> Vec<UpstreamStatus> {
        let config = self.gateway.config();
        let status = |name: &String| {
            let merging = config.endpoints.values().filter(|endpoint| endpoint.upstream(name).is_some());
            let endpoints = [format!("/mcp/{name}")].into_iter().chain(merging.map(|it| it.path())).collect();
            let mut health = self.gateway.services().health.of(name);
            // The error names a call, which may be any group's.
            health.last_error.take_if(|_| !who.sees(name, &[]));
            UpstreamStatus { name: name.clone(), endpoints, health }
        };
        config.upstreams.keys().filter(|name| who.view.has_upstream(name)).map(status).collect()
    }

    pub(super) async fn count_approvals(&self, who: &Who, filter: approval::Filter) -> Result<u64> {
        Ok(self.gateway.services().approvals.count(&filter.seen_by(who)).await?)
    }

    pub(super) async fn find_approval(&self, who: &Who, id: &str) -> Result<Option<Shown>> {
        Ok(self.gateway.services().approvals.find(id).await?.filter(|shown| shown.approval.is_seen_by(who)))
    }
}
