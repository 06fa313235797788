//! What the audit log says of the callers who are waiting.

use std::cell::LazyCell;
use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use crate::admin::console::reads::SeenLog;
use crate::admin::console::show;
use crate::analysis::report::Group;
use crate::approval::Shown;
use crate::audit::{self, CallId, Query, Row};
use crate::config::{Config, Upstream};
use crate::mcp::Outcome;
use crate::units::Time;
use crate::wire::strict;

const LOOK_BACK: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_CALLS_READ: usize = 20_000;
const READ_FOR: Duration = Duration::from_millis(100);
const SHOWN: usize = 4;

/// Newest first.
#[derive(Default)]
pub struct History {
    pub recent: Vec<Past>,
    pub identical: Vec<Past>,
    /// Of all the identical calls, shown or not, those that were sent upstream.
    pub ran: u64,
}

pub struct Past {
    pub id: CallId,
    pub time: Time,
    pub tool: String,
    pub outcome: Outcome,
}

/// One history for each request, from one pass over the log.
pub fn read(log: &SeenLog, requests: &[Shown], config: &Config) -> io::Result<Vec<History>> {
    let Some(first) = requests.first().map(|request| &request.approval.key) else { return Ok(Vec::new()) };
    let query = Query {
        since: Some(chrono::Utc::now() - LOOK_BACK),
        key: requests.iter().all(|request| request.approval.key == *first).then(|| first.clone()),
        method: Some("tools/call".into()),
        limit: Some(MAX_CALLS_READ),
        ..Query::default()
    };
    let digest =
        |request: &Shown| Some(strict::digest(&audit::as_recorded(request.arguments.as_ref()?.get(), &config.masker)));
    let mut histories: Vec<_> = requests.iter().map(|request| (History::default(), digest(request))).collect();
    log.search(query, Some(READ_FOR), |entry| {
        let Some(call) = entry.into_call() else { return ControlFlow::Continue(()) };
        let arguments = LazyCell::new(|| strict::digest(call.arguments_text()));
        for (Shown { approval, .. }, (history, digest)) in requests.iter().zip(&mut histories) {
            if call.key != approval.key || call.approval_id.as_ref() == Some(&approval.id) {
                continue;
            }
            let same_tool =
                call.tool.as_ref() == Some(&approval.tool) && call.upstream == Upstream::name_in(&approval.upstream);
            history.add(&call, same_tool && *digest == Some(*arguments));
        }
        ControlFlow::Continue(())
    })?;
    Ok(histories.into_iter().map(|(history, _)| history).collect())
}

impl History {
    pub fn lists(&self) -> [(&'static str, &[Past]); 2] {
        [("Identical calls", &self.identical), ("This key’s last calls", &self.recent)]
    }

    fn add(&mut self, call: &Row, identical: bool) {
        self.ran += u64::from(identical && Group::of(call.outcome) != Group::Refused);
        let lists = [Some(&mut self.recent), identical.then_some(&mut self.identical)];
        for list in lists.into_iter().flatten().filter(|list| list.len() < SHOWN) {
            let tool = show::subject(call).into_owned();
            list.push(Past { id: call.id, time: call.time, tool, outcome: call.outcome });
        }
    }
}
