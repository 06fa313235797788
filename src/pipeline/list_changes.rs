//! Telling a client that its tool list has changed where the upstream can't know: after a reload, or when an operator
//! has accepted a withheld tool.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::filter::shown_tools;
use super::route::Router;
use crate::config::Config;
use crate::mcp::{Era, Method, meta, reply};
use crate::message::Message;
use crate::tools::{Status, Tools};

pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

pub struct ListChanges<'a> {
    call: &'a Call,
    tools: &'a Tools,
    router: &'a Router,
    /// What the client was last told by, and when.
    config: Arc<Config>,
    since: Instant,
    reloaded: CancellationToken,
    pins: watch::Receiver<i64>,
    /// Something has happened that has not been looked into.
    is_due: bool,
}

impl<'a> ListChanges<'a> {
    /// `None` unless the call opens a stream on which the client expects such news.
    pub fn for_stream(call: &'a Call, tools: &'a Tools, router: &'a Router) -> Option<Self> {
        let is_wanted = match call.method() {
            Method::Get => call.resumes.is_none(),
            Method::Listen => call.at(&["params", "notifications", "toolsListChanged"]) == Some("true"),
            _ => false,
        };
        // An endpoint tells its clients of such changes itself.
        (is_wanted && call.via.endpoint.is_none()).then(|| {
            let (config, reloaded, pins) = (call.config.clone(), router.routes().replaced.clone(), tools.pin_changes());
            Self { call, tools, router, config, since: call.started, reloaded, pins, is_due: false }
        })
    }

    /// The notification, once the tools that the caller is shown have changed. Cancel-safe.
    pub async fn next(&mut self) -> Message {
        loop {
            if !self.is_due {
                tokio::select! {
                    () = self.reloaded.cancelled() => {}
                    Ok(()) = self.pins.changed() => {}
                }
                self.is_due = true;
            }
            let routes = self.router.routes();
            let has_changed = Box::pin(self.has_changed(&routes.config)).await;
            (self.config, self.reloaded) = (routes.config.clone(), routes.replaced.clone());
            (self.since, self.is_due) = (Instant::now(), false);
            if has_changed {
                break;
            }
        }
        let params = match (self.call.era(), self.call.request_id()) {
            (Era::Modern, Some(id)) => format!(r#"{{"_meta":{{"{}":{id}}}}}"#, meta::SUBSCRIPTION),
            _ => "{}".into(),
        };
        Message::from_text(reply::request(None, TOOLS_CHANGED, &params))
    }

    async fn has_changed(&self, config: &Config) -> bool {
        let request = &self.call.request;
        if config.overrides(&request.upstream.name) != self.config.overrides(&request.upstream.name) {
            return true;
        }
        let Some(list) = self.tools.view(request).last() else { return false };
        let upstream = config.upstreams.get(&request.upstream.name).unwrap_or(&request.upstream);
        let is_pinned = |known: &&Arc<_>| Status::of_known(config, upstream, known).pinned;
        let withheld: Vec<_> = list.iter().filter(|known| !known.is_accepted()).filter(is_pinned).collect();
        let _ = self.tools.recheck(upstream, &withheld).await;
        list.iter().filter(|known| known.was_accepted_after(self.since)).any(|known| is_pinned(&known))
            || !std::ptr::eq(config, &*self.config)
                && !shown_tools(config, request, &list).eq(shown_tools(&self.config, request, &list))
    }
}
