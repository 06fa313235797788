//! Getting a caller's tool list: from the cache, by overhearing the client's, or by asking in the client's name.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::time::{timeout, timeout_at};

use super::admit::Admission;
use super::call::Call;
use super::ending::{Effect, Ending, Last};
use super::inbound::Transport;
use super::open_requests::OpenRequests;
use super::record::{Record, Recorder};
use super::refusal::Refusal;
use super::route::Routed;
use super::services::Services;
use crate::audit::Durability;
use crate::catalog::Class;
use crate::mcp::client::{MAX_LIST, Pager};
use crate::mcp::{self, Era, Method, Outcome, code, headers, meta, reply};
use crate::message::{Kind, Message};
use crate::policy::Verdict;
use crate::tools::{Cached, Known, List, Status, Tools, View};
use crate::truncate::lists::{Items, Page};
use crate::upstream::{Cleared, Failure, Link, Request, Response};
use crate::wire::json;

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a read of a known tool waits for a newer list. After that the fetch goes on without it.
const READ_PATIENCE: Duration = Duration::from_secs(1);
/// With HTTP 400, these say that the caller's version or session is at fault, and not the method.
const CALLERS_FAULT: [i64; 3] = [code::UNSUPPORTED_VERSION, code::INVALID_REQUEST, -32000];

pub struct Lister {
    pub tools: Arc<Tools>,
    open_requests: Arc<OpenRequests>,
    recorder: Arc<Recorder>,
}

pub enum Lookup {
    Found(Arc<Known>),
    Absent,
    /// The upstream is up, but gives no list for this reason.
    Unlistable(String),
}

/// Why a fetch gave no list.
enum Miss {
    Unlistable(String),
    /// The call itself would fare no better.
    Refused(Refusal),
}

impl Lister {
    pub fn new(services: &Services, admission: &Admission, recorder: &Arc<Recorder>) -> Self {
        Self {
            tools: services.tools.clone(),
            open_requests: admission.open_requests.clone(),
            recorder: recorder.clone(),
        }
    }

    /// The caller's definition of a tool. With `since`, it is from a list that was asked for after that moment.
    pub async fn find(
        self: &Arc<Self>,
        routed: &Routed<'_>,
        name: &str,
        since: Option<Instant>,
        record: &mut Record,
    ) -> Result<Lookup, Refusal> {
        let call = routed.call;
        let view = self.tools.view(&call.request);
        let cached = view.cached();
        let known = cached.as_ref().and_then(|cached| cached.list.get(name)).cloned();
        let mut patience = None;
        if let (Some(cached), Some(known), None) = (&cached, &known, since) {
            // Most lists are fresh even for a pinned tool, and then the tool's status need not be worked out.
            if cached.is_fresh(call.started, true) {
                return Ok(Lookup::Found(known.clone()));
            }
            let status = Status::of_known(&call.config, call.upstream(), known);
            if cached.is_fresh(call.started, status.pinned) {
                return Ok(Lookup::Found(known.clone()));
            }
            if status.class == Class::Read && !status.pinned {
                patience = Some(if cached.is_failing() { Duration::ZERO } else { READ_PATIENCE });
            }
        }
        // That a tool is missing, only a list asked for after the call can show.
        let (wanted, paused) = (since.is_none().then_some(name), Instant::now());
        let fetched = Box::pin(self.refresh(routed, view, since.unwrap_or(call.started), wanted, patience)).await;
        record.waited += paused.elapsed();
        let is_pinned = |known: &Known| Status::of_known(&call.config, call.upstream(), known).pinned;
        match (fetched, known) {
            (Ok(list), _) => Ok(list.get(name).cloned().map_or(Lookup::Absent, Lookup::Found)),
            (Err(Miss::Unlistable(cause)), None) => Ok(Lookup::Unlistable(cause)),
            (Err(Miss::Unlistable(cause)), Some(known)) if is_pinned(&known) => {
                Err(Failure::unsent(format!("the tool is pinned, and can't be compared with its pin: {cause}")).into())
            }
            (Err(Miss::Unlistable(_)), Some(known)) => Ok(Lookup::Found(known)),
            // The upstream may still take a read, and will say so itself if it does not.
            (Err(Miss::Refused(Refusal::Upstream(_))), Some(known)) if patience.is_some() => Ok(Lookup::Found(known)),
            (Err(Miss::Refused(refusal)), _) => Err(refusal),
        }
    }

    /// The caller's list, which is fetched only if there is none.
    pub async fn list(self: &Arc<Self>, routed: &Routed<'_>) -> Result<Option<Arc<List>>, Refusal> {
        let view = self.tools.view(&routed.call.request);
        if view.needs_list()
            && let Err(Miss::Refused(refusal)) =
                self.refresh(routed, view.clone(), routed.call.started, None, None).await
        {
            return Err(refusal);
        }
        Ok(view.last())
    }

    /// Learns from a page that the client asked for at `asked`. One page of several is no list, so the rest is fetched.
    pub async fn overhear(self: &Arc<Self>, routed: &Routed<'_>, page: &Page, asked: Instant) -> Result<(), Refusal> {
        let call = routed.call;
        if call.message().is_none() || call.at(&["params", "cursor"]).is_some() {
            return self.list(routed).await.map(drop);
        }
        let mut pager = Pager::default();
        if pager.advance(page.parts().0, 0).is_ok() && pager.next_params().is_none() {
            return self.learn(call, std::slice::from_ref(page.items()), asked, &pager).await.map(drop);
        }
        match self.refresh(routed, self.tools.view(&call.request), call.started, None, None).await {
            Err(Miss::Refused(refusal)) => Err(refusal),
            _ => Ok(()),
        }
    }

    /// A list that was asked for after `since`, or one that has just come and holds the tool `wanted`.
    /// The fetch is a task of its own, so that it outlasts a caller with little `patience`.
    async fn refresh(
        self: &Arc<Self>,
        routed: &Routed<'_>,
        view: Arc<View>,
        since: Instant,
        wanted: Option<&str>,
        patience: Option<Duration>,
    ) -> Result<Arc<List>, Miss> {
        let fetching_for = view.fetching_for();
        let patience = patience.map(|patience| patience.saturating_sub(fetching_for.unwrap_or_default()));
        if view.is_hanging() || fetching_for.is_some() && patience == Some(Duration::ZERO) {
            return Err(too_slow());
        }
        let (lister, link, call) = (self.clone(), routed.link.clone(), self.in_name_of(routed.call, "{}")?);
        let deadline = tokio::time::Instant::now() + TIMEOUT.min(call.upstream().timeout);
        let wanted = wanted.map(str::to_owned);
        let fetch = tokio::spawn(async move {
            let _turn = timeout_at(deadline, view.turn.lock()).await.map_err(|_| too_slow())?;
            let will_do = |cached: &Cached| {
                let known = wanted.as_ref().and_then(|name| cached.list.get(name));
                let status = known.map(|known| Status::of_known(&call.config, call.upstream(), known));
                cached.asked >= since || status.is_some_and(|status| cached.is_fresh(since, status.pinned))
            };
            if let Some(cached) = view.cached().filter(will_do) {
                return Ok(cached.list);
            }
            view.begin_fetch();
            let fetched = lister.fetch(&link, &call, &view, deadline).await;
            let failed = matches!(fetched, Err(Miss::Unlistable(_) | Miss::Refused(Refusal::Upstream(_))));
            view.end_fetch(failed, deadline <= tokio::time::Instant::now());
            fetched
        });
        let fetched = timeout(patience.unwrap_or(Duration::MAX), fetch).await.ok().and_then(Result::ok);
        if let Some(Err(Miss::Refused(Refusal::ForeignSession))) = fetched {
            self.tools.invalidate(&routed.call.request);
            routed.call.end_session();
        }
        fetched.unwrap_or_else(|| Err(too_slow()))
    }

    async fn fetch(
        &self,
        link: &Link,
        caller: &Call,
        view: &View,
        deadline: tokio::time::Instant,
    ) -> Result<Arc<List>, Miss> {
        let (asked, seen) = (Instant::now(), view.last().map(|list| list.pages.clone()).unwrap_or_default());
        let (mut pages, mut pager) = (Vec::new(), Pager::default());
        while let Some(params) = pager.next_params() {
            let text = match self.ask(link, &self.in_name_of(caller, &params)?, deadline).await {
                Err(_) if pager.may_have_ended() => break,
                text => text?,
            };
            let page = Page::read(&text, "tools", &seen);
            let page = page.ok_or_else(|| Miss::Unlistable("its tools/list result has no `tools`".into()))?;
            pager.advance(page.parts().0, text.len()).map_err(|error| Miss::Unlistable(error.to_string()))?;
            pages.push(page.items().clone());
        }
        Ok(self.learn(caller, &pages, asked, &pager).await?)
    }

    async fn learn(
        &self,
        call: &Call,
        pages: &[Arc<Items>],
        asked: Instant,
        pager: &Pager,
    ) -> Result<Arc<List>, Refusal> {
        self.recorder.capture_tools(call, pages.iter().flat_map(|page| page.iter()));
        self.tools
            .learn(&call.request, pages, (asked, pager.ttl), &call.config.masker)
            .await
            .map_err(Refusal::unavailable)
    }

    /// A `tools/list` with these `params`, in the caller's name, session and era.
    fn in_name_of(&self, caller: &Call, params: &str) -> Result<Call, Refusal> {
        let id = self.recorder.next_id();
        let mut params = params.to_owned();
        if caller.era() == Era::Modern {
            for key in [meta::VERSION, meta::CAPABILITIES, meta::CLIENT] {
                let value = caller.at(&["params", "_meta", key]);
                params = value.and_then(|value| json::set(&params, &["_meta", key], value)).unwrap_or(params);
            }
        }
        let text = reply::request(Some(&format!("\"tidegate-{id}\"")), Method::ToolsList.as_str(), &params);
        let message = mcp::Message::read(text.into()).map_err(|bad| Refusal::malformed(bad.code, bad.cause))?;

        let is_about_the_call = |name: &http::HeaderName| {
            [&headers::METHOD, &headers::NAME, &headers::LAST_EVENT].contains(&name)
                || name.as_str().starts_with("mcp-param-")
        };
        let kept = caller.headers().iter().filter(|(name, _)| !is_about_the_call(name));
        let mut headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        if caller.era() == Era::Modern {
            headers::derive(&mut headers, &message);
        }
        let request = Request { method: Method::ToolsList, headers, ..caller.request.with_message(message) };
        let open = request.message.as_ref().and_then(mcp::Message::id).map(|id| self.open_requests.open(&request, id));
        Ok(Call { peer: caller.peer, open, ..Call::new(id, id.time(), caller.config.clone(), request, Transport::Own) })
    }

    /// Sends one of the gateway's own requests, which is recorded like any other, and gives its response.
    async fn ask(&self, link: &Link, call: &Call, deadline: tokio::time::Instant) -> Result<String, Miss> {
        let mut record = Record::default();
        let asking = async {
            let receipt = self.recorder.begin(call, &mut record, Durability::Written).await?;
            // No rule applies to asking for a list; only to what the caller is shown of it.
            let cleared =
                Cleared::new(call.request.clone(), &Verdict::Allow, false, receipt).ok_or(Refusal::Withdrawn)?;
            match link.send(cleared, &call.config.masker).await {
                Ok(response) => read(call, response).await,
                Err(failure) if failure.may_have_run => Err(Miss::Unlistable(failure.cause)),
                Err(failure) => Err(Miss::Refused(failure.into())),
            }
        };
        let page = timeout_at(deadline, asking).await.unwrap_or_else(|_| Err(too_slow()));
        let failed = Ending::new(Outcome::UpstreamFailed, Effect::NotRun, Last::EmptyStream);
        let ending = match &page {
            Ok(page) => Ending { outcome: Outcome::Ok, result_bytes: page.len() as u64, ..failed },
            Err(Miss::Unlistable(cause)) => Ending { error: Some(cause.clone()), ..failed },
            Err(Miss::Refused(refusal)) => {
                Ending { outcome: refusal.outcome(), error: Some(refusal.cause("tools/list")), ..failed }
            }
        };
        self.recorder.end(call, &mut record, &ending).await;
        page
    }
}

async fn read(call: &Call, response: Response) -> Result<String, Miss> {
    let Response { status, headers, mut events, .. } = response;
    let (mut last, is_answer) = (None, |message: &Message| matches!(message.head().kind, Kind::Result | Kind::Error));
    while !last.as_ref().is_some_and(is_answer)
        && let Some(Ok(event)) = events.next().await
    {
        last = event.message.or(last);
    }
    // Reading the end is what frees the connection.
    let _ = futures_util::FutureExt::now_or_never(events.next());
    if let (StatusCode::ACCEPTED, Some(open)) = (status, &call.open) {
        last = open.response_on_standing_stream(&call.request).await;
    }
    if call.has_lost_session(status, last.as_ref()) {
        return Err(Miss::Refused(Refusal::ForeignSession));
    }
    // A proxy in front of a server that is down, or a URL that leads to no server.
    let has_answer = last.as_ref().is_some_and(is_answer);
    if matches!(status.as_u16(), 429 | 502..=504) || matches!(status.as_u16(), 404 | 405) && !has_answer {
        let failure = Failure::answered(status, &headers, last.as_ref(), &call.config.masker);
        return Err(Miss::Refused(Failure { may_have_run: false, ..failure }.into()));
    }
    let Some(answer) = last.filter(is_answer) else {
        return Err(Miss::Unlistable(format!("it answered tools/list with HTTP {status} and no response")));
    };
    let text =
        answer.load(MAX_LIST).await.map_err(|error| Miss::Unlistable(format!("its list can't be read: {error}")))?;
    let Some(error) = json::at(&text, &["error"]).filter(|_| answer.head().kind == Kind::Error) else {
        return Ok(text);
    };
    let error = call.config.masker.arguments(error).json;
    match answer.head().code {
        Some(code) if status == StatusCode::BAD_REQUEST && CALLERS_FAULT.contains(&code) => {
            Err(Miss::Refused(Refusal::Rejected { error: error.into_owned() }))
        }
        _ => Err(Miss::Unlistable(format!("its tools/list failed: {}", crate::text::clip(&error, 200)))),
    }
}

fn too_slow() -> Miss {
    Miss::Unlistable("it did not list its tools in time".into())
}

impl From<Refusal> for Miss {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
